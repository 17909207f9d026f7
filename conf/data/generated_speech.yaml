# @package _global_
# The transcriber's demo, which task=seq2seq reads too: generated sounds in which each letter is a chord.
data:
  preset:
    demo: speech
