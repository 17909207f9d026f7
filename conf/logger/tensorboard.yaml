wandb: false
tensorboard: true
plots: true # pictures and examples, in the run folder and in any dashboard
