# @package _global_
# The AWD-LSTM of Merity et al. 2018 on the Penn Treebank, with the settings of the authors' code. For a GPU.
# NOT YET REPRODUCED: no full run has been made. docs/language-model.md lists what differs from the original.
defaults:
  - override /task: lm
  - override /data: ptb
  - override /optimizer: sgd
  - override /schedule: constant

data:
  batch_size: 20
  bptt: 70

model:
  embedding_size: 400
  hidden_size: 1150
  last_hidden_size: ${model.embedding_size}
  num_layers: 3
  scale_embeddings: false
  final_norm: false
  uniform_start: true
  dropout: 0.25
  input_dropout: 0.4
  output_dropout: 0.4
  weight_dropout: 0.5
  embedding_dropout: 0.1
  activation_penalty: 2.0
  temporal_penalty: 1.0

trainer:
  max_epochs: 500
  gradient_clip_val: 0.25
  precision: 32-true

averaging:
  kind: tail
  patience: 5

tuned:
  sgd: {lr: 30.0, weight_decay: 1.2e-6}
