"""Continue a prompt with a language model."""

import math
from itertools import chain, islice, repeat

import torch
from torch import Tensor

from nlp_lstm.checks import check_integer
from nlp_lstm.data.streams import EVALUATION_WINDOW
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.sampling import Sampling, sample
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.lm_network import LanguageNetwork


def continue_text(
    network: LanguageNetwork, tokenizer: Tokenizer, prompt: str, max_tokens: int, sampling: Sampling
) -> str:
    """The text of `max_tokens` more tokens, to be put straight after `prompt`."""
    check_integer("max-tokens", max_tokens, 0)
    typed = [tokenizer.line_end, *tokenizer.encode(prompt)]
    # A prompt may stop inside a subword, or after the space that starts one, where training never cut a
    # text. So its last token is drawn again from the entries that begin with it ("token healing").
    completions = tokenizer.completions(typed[-1])
    heals = len(completions) > 1
    context = typed[:-1] if heals else typed

    device = network.output_bias.device
    usual = torch.zeros(len(tokenizer), device=device)
    if tokenizer.unknown is not None:
        usual[tokenizer.unknown] = -math.inf
    healing = torch.full_like(usual, -math.inf)
    healing[completions] = 0
    masks = chain([healing] if heals else [], repeat(usual))
    # A two-way model was trained on single lines, so it starts each one afresh.
    by_line = len(network.readers) > 1

    def step(tokens: Tensor, state: State) -> tuple[Tensor, State]:
        if by_line and tokens.item() == tokenizer.line_end:
            state = ()
        features, _, state = network(tokens[None], state)
        return network.logits(features[0]) + next(masks), state

    start = len(context) - 1 - context[::-1].index(tokenizer.line_end) if by_line else 0
    tokens = torch.tensor(context[start:], device=device)
    state: State = ()
    for begin in range(0, len(tokens) - 1, EVALUATION_WINDOW):
        _, _, state = network(tokens[:-1][begin : begin + EVALUATION_WINDOW, None], state)
    drawn = [int(token) for token in islice(sample(step, tokens[-1:], state, sampling), max_tokens + heals)]
    if heals and drawn[0] != typed[-1]:  # It added text, so it counts as one of the new tokens.
        drawn.pop()

    text = tokenizer.decode(context + drawn)[len(tokenizer.decode(typed)) :]
    if tokenizer.kind == "bpe":
        return text.rstrip("\N{REPLACEMENT CHARACTER}")  # The last token may stop inside a character.
    # These tokenizers drop spaces, so the one that ends a prompt would come out twice.
    return text.removeprefix(" ") if tokenizer.kind != "char" and prompt[-1:].isspace() else text
