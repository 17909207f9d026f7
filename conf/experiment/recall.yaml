# @package _global_
# Delayed recall. The model answers from its last state alone, so that state must carry the cue all the way.
defaults:
  - override /task: sentiment
  - override /data: generated_recall

model:
  bidirectional: false
  pooling: last
  class_evidence: false
  embedding_size: 16
  embedding_spread: 1.0
  hidden_size: 32
  chrono: ${data.preset.delay}
  dropout: 0.0

trainer:
  max_epochs: 4

tuned:
  adamw: {lr: 3.0e-2, weight_decay: 0.0}
