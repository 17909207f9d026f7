# @package _global_
# The translator's demo: generated dates in many spellings, each with its ISO form.
suits: [seq2seq]

data:
  preset:
    demo: dates
