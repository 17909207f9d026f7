"""Continue a prompt with a language model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from nlp_lstm.data.streams import EVALUATION_WINDOW
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.sampling import Picker, Sampling
from nlp_lstm.limits import GENERATED_TOKENS
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.lm_network import LanguageNetwork
from nlp_lstm.tasks.lm_prepared import PreparedReader, can_prepare

# The most tokens at a prompt's end that may turn out to be the start of one longer subword.
_HEALED_TOKENS = 8

# Reads one token, from a blank state if told so, and returns the next one's logits [V] for the caller to alter.
Stepper = Callable[[int, bool], np.ndarray]


class Prompt(NamedTuple):
    tokens: list[int]
    ends_in_space: bool
    # How many of the tokens `state` has read already. At least one is left.
    read: int = 0
    state: State = ()


def continue_text(
    network: LanguageNetwork, tokenizer: Tokenizer, prompt: str, max_tokens: int, sampling: Sampling
) -> str:
    """The text of `max_tokens` more tokens, to be put straight after `prompt`."""
    text = prompt.rpartition("\n")[2] if _by_line(network) else prompt
    typed = Prompt([tokenizer.line_end, *tokenizer.encode(text)], prompt[-1:].isspace())
    return continue_prompt(network, tokenizer, typed, max_tokens, sampling)


def _by_line(network: LanguageNetwork) -> bool:
    """A two-way model was trained on single lines, so it starts each one afresh."""
    return len(network.readers) > 1


def continue_prompt(
    network: LanguageNetwork, tokenizer: Tokenizer, prompt: Prompt, max_tokens: int, sampling: Sampling
) -> str:
    GENERATED_TOKENS.check_setting("max-tokens", max_tokens, 0)
    typed, by_line, pick = prompt.tokens, _by_line(network), sampling.picker()
    settled = max(prompt.read, len(typed) - _HEALED_TOKENS - 1)
    state = _read(network, typed[prompt.read : settled], prompt.state)
    tail = typed[settled:]
    if tokenizer.kind == "bpe" and len(tail) > 1 and max_tokens:
        tail = _heal(network, tokenizer, tail, state, pick)
        max_tokens -= tail != typed[settled:]  # Text was added, which counts as one of the new tokens.
    step = stepper(network, _read(network, tail[:-1], state))

    tokens = [*typed[:settled], *tail]
    for _ in range(max_tokens):
        logits = step(tokens[-1], by_line and tokens[-1] == tokenizer.line_end)
        if tokenizer.unknown is not None:
            logits[tokenizer.unknown] = -math.inf
        tokens.append(pick(logits))
    text = tokenizer.decode(tokens)[len(tokenizer.decode(typed)) :]
    if tokenizer.kind == "bpe":
        return text.rstrip("\N{REPLACEMENT CHARACTER}")  # The last token may stop inside a character.
    # The word tokenizers drop spaces, so the one that ends a prompt would come out twice.
    return text.removeprefix(" ") if tokenizer.kind != "char" and prompt.ends_in_space else text


def stepper(network: LanguageNetwork, state: State) -> Stepper:
    """Goes on from the state of one row, with the weights as they are now."""
    if can_prepare(network):
        reader = PreparedReader(network, state, 1)
        return lambda token, afresh: reader.logits([token], afresh)[0].copy()

    def step(token: int, afresh: bool) -> np.ndarray:
        nonlocal state
        features, _, state = network(_column(network, [token]), () if afresh else state)
        return network.logits(features[0, 0]).float().cpu().numpy()

    return step


def _heal(
    network: LanguageNetwork, tokenizer: Tokenizer, tail: list[int], state: State, pick: Picker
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
    place, entry = divmod(pick(candidates.flatten().float().cpu().numpy()), len(tokenizer))
    return [*tail[: place + 1], entry]


def _read(network: LanguageNetwork, tokens: list[int], state: State) -> State:
    for begin in range(0, len(tokens), EVALUATION_WINDOW):
        _, _, state = network(_column(network, tokens[begin : begin + EVALUATION_WINDOW]), state)
    return state


def _column(network: LanguageNetwork, tokens: list[int]) -> Tensor:
    """[T, 1] on the network's device."""
    return torch.tensor(tokens, device=network.output_bias.device)[:, None]
