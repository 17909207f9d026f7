# @package _global_
# SST-2's sentences, on the frozen input embeddings of a small text encoder, with attention pooling.
defaults:
  - override /task: sentiment
  - override /data: sst2

model:
  pretrained_embeddings: intfloat/e5-small-v2
  pooling: attention
  dropout: 0.5

trainer:
  max_epochs: 10

tuned:
  adamw: {lr: 4.0e-3, weight_decay: 0.1}
