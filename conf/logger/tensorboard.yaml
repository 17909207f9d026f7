wandb: false
tensorboard: true
