# @package _global_
# The tagger's demo: generated sentences about travel, with places, dates and food as entities.
suits: [tagging]

data:
  preset:
    demo: travel
