wandb: false
tensorboard: false
