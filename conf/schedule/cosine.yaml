_target_: nlp_lstm.training.schedules.Cosine
warmup: 0.05 # a share of the run if below 1, else steps
final_factor: 0.0 # the last learning rate, as a share of the peak
