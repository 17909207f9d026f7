"""A model's weights as a plain dictionary."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from nlp_lstm.tasks.saved import own_weights


def cpu_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


@torch.no_grad()
def copy_into(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> None:
    for name, source in sources.items():
        targets[name].copy_(source)


@contextmanager
def swapped_in(model: nn.Module, replacements: Mapping[str, Tensor]) -> Iterator[None]:
    """Use other weights for a while. They are copied in place, as the optimizer holds on to the tensors."""
    weights = own_weights(model)
    originals = {name: weights[name].clone() for name in replacements}
    copy_into(weights, replacements)
    try:
        yield
    finally:
        copy_into(weights, originals)
