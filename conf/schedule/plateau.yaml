_target_: nlp_lstm.training.schedules.Plateau
warmup: 0 # a share of the run if below 1, else steps
factor: 0.25
patience: 0 # validations without improvement that pass before the rate is cut
