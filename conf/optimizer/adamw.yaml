_target_: nlp_lstm.training.optimizers.AdamW
lr: ${tuned.adamw.lr}
weight_decay: ${tuned.adamw.weight_decay}
betas: [0.9, 0.999]
eps: 1.0e-8
