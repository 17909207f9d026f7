# @package _global_
# A character model of tunes in ABC notation. It has no data of its own: set data.train.
defaults:
  - override /task: lm
  - override /tokenizer: char
  - override /data: null

data:
  batch_size: 16
  bptt: 128

model:
  embedding_size: 32
  hidden_size: 128
  num_layers: 2
  tie_embeddings: false
  dropout: 0.1
  input_dropout: 0.0
  output_dropout: 0.2

trainer:
  max_epochs: 20

tuned:
  adamw: {lr: 1.0e-2, weight_decay: 0.1}
