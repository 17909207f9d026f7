# @package _global_
# The frame classifier's demo: generated strokes of a pen, in three figures and both directions.
data:
  preset:
    demo: strokes
