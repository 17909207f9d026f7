wandb: true
tensorboard: true
mode: offline # nothing leaves the machine unless this is online
project: nlp-lstm
entity: null
name: null # the run folder's name
