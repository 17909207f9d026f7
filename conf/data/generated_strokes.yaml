# @package _global_
# The frame classifier's demo: generated strokes of a pen, in three figures and both directions.
suits: [frames]

data:
  preset:
    demo: strokes
