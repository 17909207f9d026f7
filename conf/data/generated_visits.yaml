# @package _global_
# The forecaster's demo: four years of generated daily visits.
suits: [forecast]

data:
  preset:
    demo: visits
