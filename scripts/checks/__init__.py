"""Checks of distributed training, resuming, faults and scale. The tests run their quick forms."""
