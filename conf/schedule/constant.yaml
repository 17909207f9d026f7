_target_: nlp_lstm.training.schedules.Constant
warmup: 0 # a share of the run if below 1, else steps
