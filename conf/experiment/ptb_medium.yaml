# @package _global_
# Two tied layers of 650 on the Penn Treebank.
defaults:
  - override /task: lm
  - override /data: ptb

data:
  batch_size: 64
  bptt: 35

model:
  embedding_size: 650
  hidden_size: 650
  num_layers: 2
  dropout: 0.3
  input_dropout: 0.5
  output_dropout: 0.5
  weight_dropout: 0.3
  embedding_dropout: 0.1

trainer:
  max_epochs: 12

tuned:
  adamw: {lr: 3.0e-3, weight_decay: 0.3}
