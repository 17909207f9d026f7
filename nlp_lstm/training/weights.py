"""A model's weights as a plain dictionary."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def weights_of(model: nn.Module) -> dict[str, Tensor]:
    """The model's own tensors, not copies. A tied one appears once, under its first name."""
    unique: dict[int, tuple[str, Tensor]] = {}
    for name, tensor in model.state_dict(keep_vars=True).items():
        unique.setdefault(id(tensor), (name, tensor.detach()))
    return dict(unique.values())


def cpu_copies(tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in tensors.items()}


@torch.no_grad()
def copy_into(targets: Mapping[str, Tensor], sources: Mapping[str, Tensor]) -> None:
    for name, source in sources.items():
        targets[name].copy_(source)


@contextmanager
def swapped_in(model: nn.Module, replacements: Mapping[str, Tensor]) -> Iterator[None]:
    """Use other weights for a while. They are copied in place, as the optimizer holds on to the tensors."""
    weights = weights_of(model)
    originals = {name: weights[name].clone() for name in replacements}
    copy_into(weights, replacements)
    try:
        yield
    finally:
        copy_into(weights, originals)
