"""The Hydra configuration, installed as `nlp_lstm.conf`."""
