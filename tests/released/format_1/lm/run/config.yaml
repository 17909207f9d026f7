run_dir: run
seed: 1
resume: false
averaging:
  kind: ema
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
  _target_: nlp_lstm.tasks.lm_data.LanguageModelData
  train: text.txt
  val: null
  test: null
  hub: null
  hub_config: null
  text_column: null
  encoding: utf-8-sig
  batch_size: 8
  bptt: 35
  preset:
    demo: pydoc
  tokenizer:
    kind: word
    vocabulary_size: 30000
    min_frequency: 2
    lowercase: false
  bidirectional: false
  pretrained_embeddings: null
  init_from: null
model:
  pretrained_embeddings: null
  freeze_embeddings: false
  init_from: null
  embedding_size: 4
  hidden_size: 4
  num_layers: 1
  last_hidden_size: null
  layer_norm: true
  bidirectional: false
  tie_embeddings: true
  scale_embeddings: true
  final_norm: true
  uniform_start: false
  dropout: 0.2
  input_dropout: null
  output_dropout: null
  locked_dropout: true
  recurrent_dropout: 0.0
  weight_dropout: 0.0
  embedding_dropout: 0.0
  activation_penalty: 0.0
  temporal_penalty: 0.0
  backend: auto
  cell: peephole
tokenizer:
  kind: word
  vocabulary_size: 30000
  min_frequency: 2
  lowercase: false
