"""The default translator and its beam search, written as well as stock PyTorch allows."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.stock_layers import StockRecurrent, stock_copy
from benchmarks.stock_tasks import Encoded, StockTask, packed_batches
from nlp_lstm.data.batch import Batch
from nlp_lstm.data.pairs import decode_sentence, encode_sentences
from nlp_lstm.tasks.seq2seq import Translator
from nlp_lstm.tasks.seq2seq_metrics import overlap_counts
from nlp_lstm.tasks.seq2seq_network import SPARE_TOKENS


class StockTranslator(StockTask):
    """Like ours, it projects the source before the loop and the logits after it."""

    answer = "text"

    def __init__(self, ours: Translator, way: str) -> None:
        super().__init__(ours)
        network, settings = stock_copy(ours.network), ours.settings
        size, width, decoder = settings.embedding_size, settings.hidden_size, network.decoder
        self.smoothing, self.scale = settings.label_smoothing, settings.embedding_scale
        self.tokenizers, self.length_ratio = ours.tokenizers, ours.length_ratio
        self.beam_size = ours.search.beam_size
        self.source_table, self.target_table = network.encoder.embedding.weight, network.embedding.weight
        self.encoder = StockRecurrent(network.encoder.recurrent, way)
        self.cell = nn.LSTMCell(size + width, width)
        weights = decoder.recurrent.state_dict()
        self.cell.load_state_dict({name.removesuffix("_l0"): weights[name] for name in weights})
        assert decoder.key is not None
        self.bridge, self.key, self.value, self.own = decoder.bridge, decoder.key, decoder.value, decoder.own
        self.norm, self.bias = network.norm, network.output_bias

    def _encode(self, batch: Batch) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
        """Keys [B, H, S], values [B, S, H] and a mask to add [B, 1, S]; and the decoder's first state."""
        packing = self.packing(batch, "source_sizes")
        vectors = self.drop(functional.embedding(batch.tensors["source"], self.source_table) * self.scale)
        rows = self.drop(self.encoder(vectors, packing))
        keys, values = (
            packing.pad(layer(rows)).transpose(0, 1).contiguous() for layer in (self.key, self.value)
        )
        hidden, memory = self.bridge(packing.last_states(rows)).tanh().chunk(2, 1)
        mask = torch.where(packing.real.T[:, None], 0, -math.inf).to(keys.dtype)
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

    def loss(self, batch: Batch) -> Tensor:
        """The targets are padded in the order of the sources."""
        packing, order = self.packing(batch, "target_sizes"), batch.tensors["source_rows"]
        inputs = packing.pad(batch.tensors["inputs"])[:, order]
        encoded, state = self._encode(batch)
        mask, outputs = self.drop(torch.ones_like(state[0])), []
        for embedded in self.drop(functional.embedding(inputs, self.target_table) * self.scale).unbind():
            state = self._step(embedded, (state[0] * mask, *state[1:]), encoded)
            outputs.append(state[0])
        step, row = packing.places // len(order), packing.places % len(order)
        real = torch.cat(outputs).index_select(0, step * len(order) + order.argsort()[row])
        logits = functional.linear(self.drop(self.norm(real)), self.target_table, self.bias)
        smoothing = self.smoothing * self.training
        return functional.cross_entropy(
            logits, batch.tensors["targets"], reduction="sum", label_smoothing=smoothing
        )

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        return self.loss(batch), batch.texts and overlap_counts(self.answers(batch), batch.texts)

    def flops(self, batch: Batch) -> int:
        by_source, by_target = (
            sum(2 * weight.numel() for weight in weights)
            for weights in (
                (self.key.weight, self.value.weight),
                (self.cell.weight_ih, self.cell.weight_hh, self.own.weight, self.target_table),
            )
        )
        sources, targets = len(batch.tensors["source"]), len(batch.tensors.get("targets", ()))
        return (self.encoder.flops + by_source) * sources + by_target * targets

    def encode(self, inputs: list[Any]) -> Encoded:
        return packed_batches(encode_sentences(self.tokenizers.source, inputs), "source", "source_sizes")

    def answers(self, batch: Batch) -> list[Any]:
        target = self.tokenizers.target
        limits = (self.packing(batch, "source_sizes").lengths * self.length_ratio + SPARE_TOKENS).long()
        return [
            decode_sentence(target, ids)
            for ids in self._search(batch, target.line_end, limits, self.beam_size)
        ]

    def _search(self, batch: Batch, end: int, limits: Tensor, beam: int) -> list[list[int]]:
        """Each sentence's best tokens, by the same rules as ours. A sentence leaves the batch when it is done."""
        encoded, state = self._encode(batch)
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
