"""What a language model shows: a sample, and its gates over a text."""

from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

import torch

from nlp_lstm.limits import WINDOW_TOKENS
from nlp_lstm.tasks.exhibits import Examples, Exhibit, HeatMap, Picture
from nlp_lstm.tasks.inspection import check_has_tokens, extent, gate_maps, token_labels, watching

if TYPE_CHECKING:
    from nlp_lstm.tasks.lm import LanguageModel


def exhibits(model: "LanguageModel") -> list[Exhibit]:
    return [Examples("samples", ("generated text",), [(model.showcase(),)])]


def inspect(model: "LanguageModel", text: str) -> Picture:
    """Each direction starts from a line end, as in `predict`."""
    tokenizer, network = model.tokenizer, model.network
    ids = tokenizer.encode(text)
    check_has_tokens(len(ids))
    WINDOW_TOKENS.check(len(ids), "The text")
    labels = token_labels(tokenizer, ids)
    two_way = len(network.readers) > 1
    maps = []
    for direction, reader in enumerate(network.readers):
        read = ids[::-1] if direction else ids[: len(labels)]
        with ExitStack() as watches:
            inputs = [watches.enter_context(watching(stack)) for stack in reader.stacks]
            features, _, _ = network(
                torch.tensor([tokenizer.line_end, *read], device=model.device)[:, None], (), direction
            )
        # The steps at which the drawn tokens were read. Each was predicted at the step before.
        places = torch.arange(len(labels))
        steps = len(ids) - places if direction else 1 + places
        losses = -network.logits(features[steps - 1, 0]).log_softmax(1).cpu()[places, ids[: len(labels)]]
        own = [HeatMap("loss on each token", losses[None], "weight", labels)]
        for stack, seen in zip(reader.stacks, inputs, strict=True):
            layer = "" if stack is reader.recurrent else ", last layer"
            own += [
                replace(each, title=each.title + layer) for each in gate_maps(stack, seen[0], labels, steps)
            ]
        way = f"{'backward' if direction else 'forward'}: " if two_way else ""
        maps += [replace(each, title=way + each.title) for each in own]
    return Picture("inspection", f"The state after each token{extent(len(ids))}", maps)
