"""Score a split."""

from collections.abc import Iterable

import torch
from torch import Tensor

from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.base import State, Task


def sum_totals(model: Task, batches: Iterable[Batch]) -> dict[str, Tensor]:
    """What `Task.metrics` needs: totals computed in fp32 and summed in float64, on the CPU.

    With no batches there are no totals.
    """
    totals: dict[str, Tensor] = {}
    state: State = ()
    with model.evaluating(inference=True):
        for batch in batches:
            step = model.step(batch.to(model.device), state if batch.continues else ())
            state = step.state
            for name, value in step.totals.items():
                if name not in totals:
                    totals[name] = torch.zeros(value.shape, dtype=torch.float64, device="cpu")
                totals[name] += value.to("cpu", torch.float64)  # In place, as `value` may be sparse.
    # Copies are ordinary tensors, which ranks can add to in place.
    return {name: total.clone() for name, total in totals.items()}
