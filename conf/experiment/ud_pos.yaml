# @package _global_
# Universal parts of speech on the English Web Treebank, with no pretrained vectors.
defaults:
  - override /task: tagging
  - override /data: ud_ewt

model:
  output: softmax
  embedding_size: 100
  character_hidden_size: 64
  hidden_size: 128
  dropout: 0.25
  embedding_dropout: 0.3

trainer:
  max_epochs: 12

tuned:
  adamw: {lr: 8.0e-3, weight_decay: 0.1}
