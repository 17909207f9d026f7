# @package _global_
# Two tied layers of 200 on the Penn Treebank.
defaults:
  - override /task: lm
  - override /data: ptb

data:
  batch_size: 32
  bptt: 35

model:
  embedding_size: 200
  hidden_size: 200
  num_layers: 2
  dropout: 0.15

trainer:
  max_epochs: 6

tuned:
  adamw: {lr: 5.0e-3, weight_decay: 0.15}
