"""Continue a prompt with a language model."""

import math
from itertools import islice

import torch
from torch import Tensor

from nlp_lstm.checks import check_integer
from nlp_lstm.data.streams import EVALUATION_WINDOW
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.sampling import Chooser, Sampling, sample
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.lm_network import LanguageNetwork

# The most tokens at a prompt's end that may turn out to be the start of one longer subword.
_HEALED_TOKENS = 8


def continue_text(
    network: LanguageNetwork, tokenizer: Tokenizer, prompt: str, max_tokens: int, sampling: Sampling
) -> str:
    """The text of `max_tokens` more tokens, to be put straight after `prompt`."""
    check_integer("max-tokens", max_tokens, 0)
    # A two-way model was trained on single lines, so it starts each one afresh.
    by_line = len(network.readers) > 1
    typed = [tokenizer.line_end, *tokenizer.encode(prompt.rpartition("\n")[2] if by_line else prompt)]
    choose = sampling.chooser()

    settled = max(0, len(typed) - _HEALED_TOKENS - 1)
    state = _read(network, typed[:settled], ())
    tail = typed[settled:]
    if tokenizer.kind == "bpe" and len(tail) > 1 and max_tokens:
        tail = _heal(network, tokenizer, tail, state, choose)
        max_tokens -= tail != typed[settled:]  # Text was added, which counts as one of the new tokens.
    state = _read(network, tail[:-1], state)

    def step(tokens: Tensor, state: State) -> tuple[Tensor, State]:
        if by_line and tokens.item() == tokenizer.line_end:
            state = ()
        features, _, state = network(tokens[None], state)
        logits = network.logits(features[0])
        if tokenizer.unknown is not None:
            logits[:, tokenizer.unknown] = -math.inf
        return logits, state

    drawn = islice(sample(step, _column(network, tail[-1:])[0], state, choose), max_tokens)
    text = tokenizer.decode([*typed[:settled], *tail, *map(int, drawn)])[len(tokenizer.decode(typed)) :]
    if tokenizer.kind == "bpe":
        return text.rstrip("\N{REPLACEMENT CHARACTER}")  # The last token may stop inside a character.
    # The word tokenizers drop spaces, so the one that ends a prompt would come out twice.
    return text.removeprefix(" ") if tokenizer.kind != "char" and prompt[-1:].isspace() else text


def _heal(
    network: LanguageNetwork, tokenizer: Tokenizer, tail: list[int], state: State, choose: Chooser
) -> list[int]:
    """Draw the end of a prompt again, from the token sequences whose text begins with the same text.

    A prompt may stop inside a subword, or after the space that starts one, where training never cut a text.
    Each candidate keeps some of `tail` and ends with one entry that covers the rest.
    """
    features, _, _ = network(_column(network, tail[:-1]), state)
    log_probabilities = network.logits(features[:, 0]).log_softmax(-1)  # [T, V]
    candidates = torch.full_like(log_probabilities, -math.inf)
    kept = 0.0
    for place, row in enumerate(log_probabilities):
        entries = tokenizer.completions(tail[place + 1 :])
        candidates[place, entries] = kept + row[entries]
        kept += float(row[tail[place + 1]])
    place, entry = divmod(int(choose(candidates.view(1, -1))), len(tokenizer))
    return [*tail[: place + 1], entry]


def _read(network: LanguageNetwork, tokens: list[int], state: State) -> State:
    for begin in range(0, len(tokens), EVALUATION_WINDOW):
        _, _, state = network(_column(network, tokens[begin : begin + EVALUATION_WINDOW]), state)
    return state


def _column(network: LanguageNetwork, tokens: list[int]) -> Tensor:
    """[T, 1] on the network's device."""
    return torch.tensor(tokens, device=network.output_bias.device)[:, None]
