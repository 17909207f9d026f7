# @package _global_
# ETTh1 by the published protocol: 96 hours in and 96 out, all 7 series, scored on the standardised scale.
defaults:
  - override /task: forecast
  - override /data: etth1

data:
  lookback: 96
  horizon: 96
  batch_size: 64

model:
  rescale: false
  season_profile: true
  embedding_size: 128
  hidden_size: 128
  dropout: 0.2

trainer:
  max_epochs: 6

tuned:
  adamw: {lr: 3.0e-3, weight_decay: 0.1}
