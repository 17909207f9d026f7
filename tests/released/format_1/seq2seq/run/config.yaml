run_dir: run
seed: 1
resume: false
averaging:
  kind: none
  start: 0.0
  patience: null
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
  lr: 0.06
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
model:
  cell: lstm
  pretrained_embeddings: null
  freeze_embeddings: null
  init_from: null
  embedding_size: 4
  embedding_scale: 1.0
  embedding_spread: 0.1
  hidden_size: 6
  num_layers: 1
  bidirectional: true
  layer_norm: false
  attention: general
  input_feeding: true
  tie_embeddings: true
  share_embeddings: false
  dropout: 0
  input_dropout: null
  locked_dropout: false
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0
  label_smoothing: 0.1
  backend: auto
  select_by: bleu
  beam_size: 3
  length_penalty: 1.0
  no_repeat_ngram: 0
  max_length: null
tokenizer:
  kind: bpe
  vocabulary_size: 300
  min_frequency: 5
  lowercase: false
data:
  _target_: nlp_lstm.tasks.captioning_data.seq2seq_data
  train:
  - text.de
  - text.en
  val: null
  test: null
  hub: null
  hub_config: null
  source_column: null
  target_column: null
  joint_vocabulary: false
  max_tokens: 256
  source_kind: auto
  id_column: null
  time_column: null
  feature_columns: null
  stack: null
  mel_bands: null
  highest_frequency: null
  encoding: utf-8-sig
  batch_size: 2
  batch_tokens: null
  val_beam_size: null
  preset:
    demo: dates
  tokenizer:
    kind: bpe
    vocabulary_size: 300
    min_frequency: 5
    lowercase: false
  pretrained_embeddings: null
  init_from: null
