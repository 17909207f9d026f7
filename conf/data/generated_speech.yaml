# @package _global_
# The transcriber's demo, which task=seq2seq reads too: generated sounds in which each letter is a chord.
suits: [transcribe, seq2seq]

data:
  preset:
    demo: speech
