"""Each task's model, loss, metrics, predictions and data. `base.py` is the contract."""
