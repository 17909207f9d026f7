"""One package or module per task: its model, loss, metrics and predictions."""
