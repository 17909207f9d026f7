wandb: true
tensorboard: false
plots: true # pictures and examples, in the run folder and in any dashboard
mode: offline # nothing leaves the machine unless this is online
project: nlp-lstm
entity: null
name: null # the run folder's name
group: null # for a grid or a search, its folder's name
