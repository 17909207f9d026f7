# Later entries win, and the command line wins over all of them.
#
# A task (`# @package _global_`) brings in the groups that it needs, in this order:
#     defaults: [_self_, /cell: lstm, /tokenizer: word, /data: its_demo]
# so a data preset can set values over the task's, and choose its tokenizer. The task holds `data` and `model`,
# and may set `trainer`, `schedule`, `averaging`, `early_stopping` and `tuned`.
# A preset lists the tasks that can read it under `suits`. --help shows the first comment of each task and experiment.
defaults:
  - _self_
  - trainer: default
  - optimizer: adamw
  - schedule: linear
  - logger: wandb
  - task: lm
  - experiment: null

run_dir: null # a new dated folder under runs/
seed: 1
resume: false

# Tasks and experiments tune each optimizer here, never under `optimizer`, so that `optimizer=sgd` cannot inherit
# a learning rate meant for AdamW.
tuned:
  adamw: {lr: 2.0e-3, weight_decay: 0.1}
  sgd: {lr: 1.0, weight_decay: 0.0}

# The average is validated and saved in place of the raw weights.
averaging:
  kind: none # none, ema (exponential) or tail (the plain mean)
  start: 0.0 # the share of the run after which averaging begins
  patience: null # begin instead once a validation is worse than the best of those over this many before it
  decay: 0.999 # of ema

early_stopping:
  patience: null # validations without improvement that end the run
  min_delta: 0.0

checkpoint:
  every_minutes: 10 # besides the one at the end of each epoch
