# @package _global_
# The forecaster's demo: four years of generated daily visits.
data:
  preset:
    demo: visits
