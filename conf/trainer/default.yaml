# Lightning's names. A step is one optimizer step. docs/training.md describes each key.
max_epochs: 10
max_steps: -1
max_time: null # DD:HH:MM:SS
min_epochs: null
min_steps: null

accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: auto # bf16-mixed where the hardware has it, else 32-true; also 16-mixed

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
