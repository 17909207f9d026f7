run_dir: run
seed: 1
resume: false
averaging:
  kind: none
  start: 0.0
  decay: 0.999
early_stopping:
  patience: null
  min_delta: 0.0
checkpoint:
  every_minutes: 10
trainer:
  max_epochs: 2
  max_steps: -1
  max_time: null
  min_epochs: null
  min_steps: null
  accelerator: cpu
  devices: 1
  num_nodes: 1
  strategy: auto
  precision: 32-true
  gradient_clip_val: 1.0
  gradient_clip_algorithm: norm
  accumulate_grad_batches: 1
  val_check_interval: 1.0
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 0
  limit_train_batches: 1.0
  limit_val_batches: 1.0
  limit_test_batches: 1.0
  fast_dev_run: false
  log_every_n_steps: 50
  enable_progress_bar: true
  enable_model_summary: true
  enable_checkpointing: true
  deterministic: false
  benchmark: null
  detect_anomaly: false
  profiler: null
optimizer:
  _target_: nlp_lstm.training.optimizers.AdamW
  lr: 0.005
  weight_decay: 0.1
  betas:
  - 0.9
  - 0.999
  eps: 1.0e-08
schedule:
  _target_: nlp_lstm.training.schedules.Linear
  warmup: 0.05
  final_factor: 0.0
logger:
  wandb: false
  tensorboard: false
  plots: true
data:
  _target_: nlp_lstm.tasks.forecast_data.ForecastData
  train: days.csv
  val: null
  test: null
  split:
  - 0.7
  - 0.15
  - 0.15
  hub: null
  hub_config: null
  lookback: 7
  horizon: 2
  season: null
  target_columns: null
  date_column: null
  series_column: null
  duplicates: error
  decimal: null
  date_order: null
  encoding: utf-8-sig
  batch_size: 8
  min_batches: 1
  preset:
    demo: visits
model:
  segment_length: null
  centre: last
  rescale: true
  season_profile: true
  embedding_size: 4
  hidden_size: 4
  num_layers: 1
  bidirectional: false
  layer_norm: false
  loss: mae
  dropout: 0.1
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0
  backend: auto
  cell: lstm
