"""What the recurrent layers do over one text, as heat maps."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.pairs import token_texts
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.errors import UserError
from nlp_lstm.nn.stack import RecurrentStack
from nlp_lstm.tasks.exhibits import MOST_TOKENS, HeatMap

_TITLES = {"cell": "cell state", "hidden": "hidden state", "candidate": "candidate"}


@contextmanager
def watching(module: nn.Module) -> Iterator[list[Any]]:
    """Collects the first argument of this thread's calls, so that a picture is of a real prediction."""
    inputs: list[Any] = []
    thread = threading.get_ident()

    def note(_: nn.Module, arguments: tuple[Any, ...]) -> None:
        if threading.get_ident() == thread:
            inputs.append(arguments[0])

    with module.register_forward_pre_hook(note):
        yield inputs


def gate_maps(
    stack: RecurrentStack,
    sequence: Tensor | PackedSequence,
    labels: Sequence[str],
    steps: Tensor | None = None,
) -> list[HeatMap]:
    """Each layer's gates and state, as [units, tokens], for the input of one sequence.

    `labels` name its `steps`, by default the first ones.
    """
    rows = sequence.data if isinstance(sequence, PackedSequence) else sequence
    _, _, traces = stack.trace(rows.flatten(0, -2))
    cell = stack.step.cell
    state = "cell" if cell.has_cell_state else "hidden"
    gates = cell.gates if len(cell.gates) > 1 else ()  # A plain RNN's only one is its state.
    bands = ("forward", "backward") if stack.bidirectional else ()
    maps = []
    for layer, trace in enumerate(traces, 1):
        # Units have no order of their own. Those that remember longest come first, in every map of a layer.
        by_direction = trace[cell.keep_gate or state].mean(0).view(max(1, len(bands)), -1)
        offsets = torch.arange(len(by_direction))[:, None] * by_direction.shape[1]
        order = (by_direction.cpu().argsort(descending=True) + offsets).flatten()
        for name in [*gates, state]:
            title = _TITLES.get(name, f"{name} gate") + (f", layer {layer}" if len(traces) > 1 else "")
            values = trace[name].cpu()[slice(len(labels)) if steps is None else steps].T[order]
            maps.append(
                HeatMap(
                    title, values, "signed" if name in _TITLES else "share", labels, bands, row_title="units"
                )
            )
    return maps


def token_labels(tokenizer: Tokenizer, ids: Sequence[int]) -> list[str]:
    return trimmed(token_texts(tokenizer, ids[:MOST_TOKENS]))


def trimmed(tokens: Sequence[str]) -> list[str]:
    return [token.strip(" ") or token for token in tokens]


def check_has_tokens(count: int) -> None:
    if not count:
        raise UserError("The text has no tokens to draw.")


def extent(count: int, unit: str = "tokens") -> str:
    """For the end of the title of a picture over so many."""
    return f" (the first {MOST_TOKENS} of {count:,} {unit})" if count > MOST_TOKENS else ""
