_target_: nlp_lstm.training.schedules.Plateau
warmup: 0 # a share of the run if below 1, else steps
reduction: 0.25 # what each cut multiplies the rate by
patience: 0 # validations without improvement that pass before the rate is cut
