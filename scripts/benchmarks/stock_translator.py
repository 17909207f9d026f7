"""The default translator and its beam search, written as well as stock PyTorch allows."""

import math
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pad_packed_sequence

from nlp_lstm.tasks.seq2seq import Translator


class StockTranslator(nn.Module):
    """It has the weights of `ours`, and like it projects the source before the loop and the logits after it."""

    def __init__(self, ours: Translator) -> None:
        super().__init__()
        network, settings = deepcopy(ours.network), ours.settings
        size, width, decoder = settings.embedding_size, settings.hidden_size, network.decoder
        self.rate, self.smoothing, self.scale = (
            settings.dropout,
            settings.label_smoothing,
            settings.embedding_scale,
        )
        self.source_table, self.target_table = network.encoder.embedding.weight, network.embedding.weight
        self.encoder = nn.LSTM(size, width, bidirectional=True)
        self.encoder.load_state_dict(network.encoder.recurrent.state_dict())
        self.cell = nn.LSTMCell(size + width, width)
        weights = decoder.recurrent.state_dict()
        self.cell.load_state_dict({name.removesuffix("_l0"): weights[name] for name in weights})
        assert decoder.key is not None
        self.bridge, self.key, self.value, self.own = decoder.bridge, decoder.key, decoder.value, decoder.own
        self.norm, self.bias = network.norm, network.output_bias
        self.to(ours.device)

    def _drop(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self.rate, self.training)

    def _encode(self, source: PackedSequence) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Keys [B, H, S], values [B, S, H] and a mask to add [B, 1, S]; and the decoder's first state."""
        vectors = self._drop(functional.embedding(source.data, self.source_table) * self.scale)
        output, (last, _) = self.encoder(PackedSequence(vectors, *source[1:]))
        rows = self._drop(output.data)
        both = PackedSequence(torch.cat([self.key(rows), self.value(rows)], 1), *source[1:])
        padded, lengths = pad_packed_sequence(both, batch_first=True)
        keys, values = (half.contiguous() for half in padded.chunk(2, 2))
        beyond = (torch.arange(padded.shape[1]) >= lengths[:, None, None]).to(
            padded.device, non_blocking=True
        )
        hidden, memory = self.bridge(torch.cat(list(last), 1)).tanh().chunk(2, 1)
        mask = padded.new_zeros(beyond.shape).masked_fill_(beyond, -math.inf)
        return (keys.transpose(1, 2), values, mask), (torch.zeros_like(hidden), hidden, memory)

    def _step(
        self, embedded: Tensor, state: tuple[Tensor, ...], source: tuple[Tensor, ...]
    ) -> tuple[Tensor, ...]:
        """The hypotheses of one sentence lie together, and share its keys and values."""
        keys, values, mask = source
        hidden, memory = self.cell(torch.cat([embedded, state[0]], 1), state[1:])
        shares = torch.baddbmm(mask, hidden.view(len(keys), -1, hidden.shape[1]), keys).softmax(-1)
        return (
            torch.addmm(torch.bmm(shares, values).flatten(0, 1), hidden, self.own.weight.T).tanh(),
            hidden,
            memory,
        )

    def forward(self, source: PackedSequence, inputs: Tensor, real: Tensor, targets: Tensor) -> Tensor:
        """The mean loss, for padded `inputs` [T, B] whose `real` places [N] have `targets` [N]."""
        encoded, state = self._encode(source)
        mask, outputs = self._drop(torch.ones_like(state[0])), []
        for embedded in self._drop(functional.embedding(inputs, self.target_table) * self.scale).unbind():
            state = self._step(embedded, (state[0] * mask, *state[1:]), encoded)
            outputs.append(state[0])
        features = self._drop(self.norm(torch.cat(outputs).index_select(0, real)))
        logits = functional.linear(features, self.target_table, self.bias)
        return functional.cross_entropy(logits, targets, label_smoothing=self.smoothing * self.training)

    @torch.inference_mode()
    def search(self, source: PackedSequence, end: int, limits: Tensor, beam: int) -> list[list[int]]:
        """Each sentence's best tokens, by the same rules as ours. A sentence leaves the batch when it is done."""
        encoded, state = self._encode(source)
        device, vocabulary = limits.device, len(self.bias)
        sentences, room = torch.arange(len(limits), device=device), torch.full_like(limits, beam)
        history, scores = (
            torch.full((len(limits), 1), end, device=device),
            torch.zeros(len(limits), 1, device=device),
        )
        only_end = torch.full_like(self.bias, -math.inf).index_fill_(0, history[0], 0)
        best: list[tuple[float, list[int]]] = [(-math.inf, [])] * len(limits)
        while len(sentences):
            length, (count, width) = history.shape[1], scores.shape
            state = self._step(self.target_table[history[:, -1]] * self.scale, state, encoded)
            odds = functional.linear(self.norm(state[0]), self.target_table, self.bias).log_softmax(-1)
            odds = odds.view(count, width, -1).add_(scores[..., None])
            if (at_limit := limits[sentences] < length).any():
                odds[at_limit] += only_end
            scores, where = odds.flatten(1).topk(beam)
            parents = where // vocabulary + width * torch.arange(count, device=device)[:, None]
            history = torch.cat([history[parents], where[..., None] % vocabulary], 2)
            scores.masked_fill_(torch.arange(beam, device=device) >= room[:, None], -math.inf)
            ended = (history[..., -1] == end) & (scores > -math.inf)
            if ended.any():
                owners = sentences[ended.nonzero()[:, 0]]
                for owner, score, ids in zip(
                    *(x.tolist() for x in (owners, scores[ended], history[ended])), strict=True
                ):
                    best[owner] = max(best[owner], (score / length, ids[1:-1]))
                room -= ended.sum(1)
                if not (live := (scores.masked_fill_(ended, -math.inf) > -math.inf).any(1)).all():
                    sentences, room, scores, parents, history, *rest = (
                        part[live] for part in (sentences, room, scores, parents, history, *encoded)
                    )
                    encoded = tuple(rest)
            history, state = history.flatten(0, 1), tuple(part[parents.flatten()] for part in state)
        return [tokens for _, tokens in best]
