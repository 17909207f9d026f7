"""Compare the records of `predict`, whatever their shape."""

import pytest


def approximately(value, **tolerances):
    """`pytest.approx` for numbers at any depth. All else must be equal."""
    if isinstance(value, dict):
        return {key: approximately(item, **tolerances) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(approximately(item, **tolerances) for item in value)
    return pytest.approx(value, **tolerances) if isinstance(value, float) else value
