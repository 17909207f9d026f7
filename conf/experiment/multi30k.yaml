# @package _global_
# German to English captions: the default translator, trained for longer with more dropout.
defaults:
  - override /task: seq2seq
  - override /data: multi30k

model:
  dropout: 0.3

trainer:
  max_epochs: 12
