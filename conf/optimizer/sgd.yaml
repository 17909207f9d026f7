_target_: nlp_lstm.training.optimizers.SGD
lr: ${tuned.sgd.lr}
weight_decay: ${tuned.sgd.weight_decay}
momentum: 0.0
nesterov: false
