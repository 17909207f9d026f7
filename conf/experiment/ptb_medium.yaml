# @package _global_
# Two tied layers of 650 on the Penn Treebank.
defaults:
  - override /task: lm
  - override /data: ptb

data:
  batch_size: 32
  bptt: 35

model:
  embedding_size: 650
  hidden_size: 650
  num_layers: 2
  dropout: 0.25
  input_dropout: 0.4
  output_dropout: 0.4
  weight_dropout: 0.2
  embedding_dropout: 0.1

trainer:
  max_epochs: 18

tuned:
  adamw: {lr: 3.0e-3, weight_decay: 0.2}
