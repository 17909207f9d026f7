"""Each task's model in stock PyTorch, with the weights of ours. They are handed our batches ready made."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence

from benchmarks.stock_layers import Packing, StockRecurrent, packing_of, stock_copy, torch_layer
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.pairs import decode_sentence
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.word_batches import EncodedSentences
from nlp_lstm.kernels.layout import Layout
from nlp_lstm.tasks.error_rates import error_counts
from nlp_lstm.tasks.forecast_network import LEAST_VARIANCE

# The length of each input, and what makes a batch of some of them, longest first.
Encoded = tuple[np.ndarray, Callable[[np.ndarray], Batch]]
# Without gradients, logits are made for so many rows at once, which keeps them in the cache or near it.
_SCORED_ROWS = 256


def packed_batches(sequences: Sequence[Any], name: str, sizes_name: str = "batch_sizes") -> Encoded:
    ragged = Ragged.of(sequences)

    def collate(chosen: np.ndarray) -> Batch:
        rows, sizes = ragged.pack(chosen)
        return Batch({name: rows}, 0, 0, host={sizes_name: sizes})

    return ragged.lengths, collate


class StockTask(nn.Module, ABC):
    # The field of our records that `predict` gives.
    answer: str

    def __init__(self, ours: Any) -> None:
        super().__init__()
        self.device, self.rate = ours.device, ours.settings.dropout

    @abstractmethod
    def loss(self, batch: Batch) -> Tensor:
        """Summed."""

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        """The loss, and what the other metrics need."""
        return self.loss(batch), None

    @abstractmethod
    def flops(self, batch: Batch) -> int:
        """Of the large products with weights, in a forward pass."""

    @abstractmethod
    def encode(self, inputs: list[Any]) -> Encoded: ...

    @abstractmethod
    def answers(self, batch: Batch) -> list[Any]: ...

    def drop(self, values: Tensor) -> Tensor:
        return functional.dropout(values, self.rate, self.training)

    def packing(self, batch: Batch, name: str = "batch_sizes") -> Packing:
        return packing_of(batch.host[name], self.device)

    @torch.inference_mode()
    def evaluate(self, batches: list[Batch]) -> float:
        return float(sum(self.score(batch)[0].double() for batch in batches))

    @torch.inference_mode()
    def predict(self, inputs: list[Any], batch_size: int) -> list[Any]:
        if batch_size == 1:  # As in ours, each input is answered before the next is read.
            return [
                self.answers(self.encode([each])[1](np.zeros(1, int)).to(self.device))[0] for each in inputs
            ]
        lengths, collate = self.encode(inputs)
        order, found = np.argsort(-lengths, kind="stable"), []
        for chosen in np.split(order, range(batch_size, len(order), batch_size)):
            found += self.answers(collate(chosen).to(self.device))
        return [found[place] for place in order.argsort()]


class StockLanguageModel(StockTask):
    answer = "log_probability"

    def __init__(self, ours: Any, way: str) -> None:
        super().__init__(ours)
        network = stock_copy(ours.network)
        self.tokenizer, self.scale = ours.tokenizer, network.embedding_scale
        self.table, self.bias, self.norm = (
            network.embedding.weight,
            network.output_bias,
            network.readers[0].norm,
        )
        self.recurrent = torch_layer(network.readers[0].recurrent)
        self.state: Any = None

    def _locked(self, values: Tensor) -> Tensor:
        return values * self.drop(torch.ones_like(values[0])) if self.training else values

    def _features(self, tokens: Tensor, state: Any) -> tuple[Tensor, Any]:
        output, state = self.recurrent(
            self._locked(functional.embedding(tokens, self.table) * self.scale), state
        )
        return self._locked(self.norm(output)), state

    def _losses(self, features: Tensor, targets: Tensor) -> Tensor:
        size = len(targets) if self.training else _SCORED_ROWS
        logits = (functional.linear(part, self.table, self.bias) for part in features.split(size))
        pairs = zip(logits, targets.split(size), strict=True)
        return torch.cat(
            [functional.cross_entropy(*pair, ignore_index=-1, reduction="none") for pair in pairs]
        )

    def loss(self, batch: Batch) -> Tensor:
        features, state = self._features(batch.tensors["inputs"], self.state if batch.continues else None)
        self.state = tuple(part.detach() for part in state) if isinstance(state, tuple) else state.detach()
        return self._losses(features.flatten(0, 1), batch.tensors["targets"].flatten()).sum()

    def flops(self, batch: Batch) -> int:
        weights = sum(weight.numel() for weight in self.parameters() if weight.dim() == 2)
        return 2 * weights * batch.tensors["targets"].numel()

    def encode(self, inputs: list[Any]) -> Encoded:
        lines = [[*ids, self.tokenizer.line_end] for ids in self.tokenizer.encode_batch(inputs)]
        return packed_batches(lines, "targets")

    def answers(self, batch: Batch) -> list[Any]:
        packing, targets = self.packing(batch), batch.tensors["targets"]
        inputs = functional.pad(packing.pad(targets)[:-1], (0, 0, 1, 0), value=self.tokenizer.line_end)
        losses = self._losses(packing.unpad(self._features(inputs, None)[0]), targets)
        return packing.pad(-losses).sum(0).tolist()


class StockEncoder(nn.Module):
    """An embedding or a projection of frames, and the recurrent layers."""

    def __init__(self, ours: Any, way: str, rate: float) -> None:
        super().__init__()
        self.rate, self.recurrent = rate, StockRecurrent(ours.recurrent, way)
        self.weight = nn.Parameter(ours.embedding.weight.detach() * ours.embedding_scale)
        if hasattr(ours.embedding, "mean"):
            self.bias = deepcopy(ours.embedding.bias)
            self.mean, self.deviation = ours.embedding.mean, ours.embedding.deviation

    def embed(self, inputs: Tensor) -> Tensor:
        if inputs.is_floating_point():
            return functional.linear(
                ((inputs - self.mean) / self.deviation).flatten(1), self.weight, self.bias
            )
        return functional.embedding(inputs, self.weight)

    def forward(self, vectors: Tensor, packing: Packing) -> Tensor:
        return self.recurrent(functional.dropout(vectors, self.rate, self.training), packing)


class StockSequenceTask(StockTask):
    """The encoder and a linear layer, on texts or on frames."""

    def __init__(self, ours: Any, way: str) -> None:
        super().__init__(ours)
        network = getattr(ours, "network", ours)
        self.encoder, self.output = StockEncoder(network.encoder, way, self.rate), stock_copy(network.output)
        self.tokenizer: Any = getattr(ours, "tokenizer", None)
        self.input = "steps" if hasattr(ours, "reader") else "tokens"

    def flops(self, batch: Batch) -> int:
        return self.encoder.recurrent.flops * int(batch.host["batch_sizes"].sum())

    def encode(self, inputs: list[Any]) -> Encoded:
        if self.input == "steps":
            return packed_batches([frames[:, None] for frames in inputs], self.input)
        return packed_batches(self.tokenizer.encode_batch(inputs), self.input)


class StockClassifier(StockSequenceTask):
    answer = "probabilities"

    def __init__(self, ours: Any, way: str) -> None:
        super().__init__(ours, way)
        self.names, self.pooling = ours.labels.names, ours.settings.pooling
        # Its `look_up`, which a GPU uses, is plain PyTorch.
        self.evidence = deepcopy(getattr(ours, "evidence", None))
        self.gates: Any = getattr(ours, "embedding_gates", None)

    def forward(self, batch: Batch) -> Tensor:
        packing, inputs = self.packing(batch), batch.tensors[self.input]
        vectors, votes = self.encoder.embed(inputs), None
        if self.evidence is not None:
            counted_as = batch.tensors["labels"] if self.training else None
            layout = Layout.of(PackedSequence(inputs, packing.batch_sizes))
            ratios, votes = self.evidence.look_up(inputs, layout, counted_as)
            hints = functional.linear(ratios, self.evidence.projection.weight)
            votes = (votes * self.evidence.gains[:, None]).sum(1)
            vectors = hints.addcmul(vectors, self.gates[inputs, None])
        rows = self.encoder(vectors, packing)
        if self.pooling == "mean":
            pooled = packing.pad(rows).sum(0) / packing.lengths[:, None]
        else:
            padded = packing.pad(rows, -torch.inf)
            pooled = padded.max(0).values if self.training else padded.amax(0)
        logits = self.output(self.drop(pooled))
        return logits if votes is None else logits + votes

    def loss(self, batch: Batch) -> Tensor:
        return functional.cross_entropy(self(batch), batch.tensors["labels"], reduction="sum")

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        logits, labels = self(batch), batch.tensors["labels"]
        confusion = (labels * len(self.names) + logits.argmax(1)).bincount()
        return functional.cross_entropy(logits, labels, reduction="sum"), confusion

    def answers(self, batch: Batch) -> list[Any]:
        return [dict(zip(self.names, row, strict=True)) for row in self(batch).softmax(1).tolist()]


class StockTranscriber(StockSequenceTask):
    answer = "text"

    def forward(self, batch: Batch) -> Tensor:
        """Log-probabilities [T, B, V]."""
        packing = self.packing(batch)
        rows = self.drop(self.encoder(self.encoder.embed(batch.tensors["steps"]), packing))
        return packing.pad(self.output(rows).float().log_softmax(1))

    def _loss(self, scores: Tensor, batch: Batch) -> Tensor:
        sizes = batch.host["lengths"], batch.host["target_lengths"]
        return functional.ctc_loss(
            scores, batch.tensors["targets"], *sizes, self.tokenizer.line_end, "sum", True
        )

    def _decode(self, scores: Tensor, batch: Batch) -> list[str]:
        scores[..., self.tokenizer.unknown] = -torch.inf
        best = scores.max(2).indices
        kept = self.packing(batch).real & (best != self.tokenizer.line_end)
        kept[1:] &= best[1:] != best[:-1]
        texts = (
            decode_sentence(self.tokenizer, ids[own].tolist())
            for ids, own in zip(best.T, kept.T, strict=True)
        )
        return [" ".join(text.split()) for text in texts]

    def loss(self, batch: Batch) -> Tensor:
        return self._loss(self(batch), batch)

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        scores = self(batch)
        return self._loss(scores, batch), error_counts(self._decode(scores, batch), batch.texts)

    def answers(self, batch: Batch) -> list[Any]:
        return self._decode(self(batch), batch)


class StockTagger(StockSequenceTask):
    """Like ours, it spells each distinct word of a batch once. Its CRF has no forbidden pairs."""

    answer = "tags"

    def __init__(self, ours: Any, way: str) -> None:
        super().__init__(ours, way)
        spelling = ours.network.characters
        self.vocabularies, self.word_dropout = ours.vocabularies, ours.settings.embedding_dropout
        self.alphabet, self.spelling = deepcopy(spelling.embedding), StockRecurrent(spelling.recurrent, way)
        self.transitions = deepcopy(ours.crf.transitions) if ours.crf else None

    def forward(self, batch: Batch) -> Tensor:
        """Scores [N, K]. Each word is one token."""
        tensors, letters = batch.tensors, self.packing(batch, "character_batch_sizes")
        spelt = letters.last_states(self.spelling(self.alphabet(tensors["characters"]), letters))
        embedded = functional.dropout1d(
            self.encoder.embed(tensors["tokens"]), self.word_dropout, self.training
        )
        vectors = torch.cat([embedded, spelt], 1).index_select(0, tensors["words"])
        return self.output(self.drop(self.encoder(vectors, self.packing(batch)))).float()

    def _loss(self, scores: Tensor, batch: Batch) -> Tensor:
        packing, tags, table = self.packing(batch), batch.tensors["tags"], self.transitions
        if table is None:
            return functional.cross_entropy(scores, tags, reduction="sum")
        start, pairs, end, path = table[-1, :-1], table[:-1, :-1], table[:-1, -1], packing.pad(tags)
        given = scores.gather(1, tags[:, None]).sum() + (pairs[path[:-1], path[1:]] * packing.real[1:]).sum()
        given = given + start[path[0]].sum() + end[path.gather(0, packing.lengths[None] - 1)].sum()
        first, *later = packing.pad(scores).unbind()
        totals = start + first
        for step, real in zip(later, packing.real[1:, :, None], strict=True):
            totals = torch.where(real, (totals[:, :, None] + pairs).logsumexp(1) + step, totals)
        return (totals + end).logsumexp(1).sum() - given

    def _decode(self, scores: Tensor, packing: Packing) -> Tensor:
        """Tags [T, B]."""
        if (table := self.transitions) is None:
            return packing.pad(scores.argmax(1))
        first, *later = packing.pad(scores).unbind()
        best, pairs, pointers = table[-1, :-1] + first, table[:-1, :-1], []
        same = torch.arange(len(pairs), device=self.device)
        for step, real in zip(later, packing.real[1:, :, None], strict=True):
            reached, before = (best[:, :, None] + pairs).max(1)
            best = torch.where(real, reached + step, best)
            pointers.append(torch.where(real, before, same))
        path = [(best + table[:-1, -1]).argmax(1, keepdim=True)]
        for before in reversed(pointers):
            path.append(before.gather(1, path[-1]))
        return torch.cat(path[::-1], 1).T

    def loss(self, batch: Batch) -> Tensor:
        return self._loss(self(batch), batch)

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        scores, packing = self(batch), self.packing(batch)
        right = packing.unpad(self._decode(scores, packing)) == batch.tensors["tags"]
        return self._loss(scores, batch), right.sum()

    def flops(self, batch: Batch) -> int:
        return super().flops(batch) + self.spelling.flops * len(batch.tensors["characters"])

    def encode(self, inputs: list[Any]) -> Encoded:
        sentences = EncodedSentences(inputs, self.vocabularies.tokenizer, self.vocabularies.characters)
        return sentences.lengths, lambda chosen: sentences.collate(chosen, Shard())

    def answers(self, batch: Batch) -> list[Any]:
        packing, names = self.packing(batch), self.vocabularies.tags.labels.names
        paths = zip(self._decode(self(batch), packing).T.tolist(), packing.lengths.tolist(), strict=True)
        return [[names[tag] for tag in path[:length]] for path, length in paths]


class StockForecaster(StockTask):
    answer = "forecast"

    def __init__(self, ours: Any, way: str) -> None:
        super().__init__(ours)
        network = stock_copy(ours.network)
        self.scaling, self.columns, self.segment = ours.scaling, ours.columns, network.segment
        self.embedding, self.column_vectors, self.output = (
            network.embedding,
            network.column_vectors,
            network.output,
        )
        self.recurrent = torch_layer(network.recurrent)

    def forward(self, history: Tensor) -> Tensor:
        """[B, horizon, C] from [B, lookback, C]."""
        last = history[:, -1:]
        scale = (
            (history - history.mean(1, keepdim=True)).square().mean(1, keepdim=True) + LEAST_VARIANCE
        ).sqrt()
        segments = ((history - last) / scale).unflatten(1, (-1, self.segment)).permute(1, 0, 3, 2)
        states, _ = self.recurrent((self.embedding(segments).relu() + self.column_vectors).flatten(1, 2))
        return self.output(self.drop(states[-1])).unflatten(0, (len(history), -1)).mT * scale + last

    def loss(self, batch: Batch) -> Tensor:
        return functional.l1_loss(self(batch.tensors["history"]), batch.tensors["future"], reduction="sum")

    def score(self, batch: Batch) -> tuple[Tensor, Any]:
        """Like ours, it also scores two baselines."""
        history, future, seasonal = (batch.tensors[name] for name in ("history", "future", "seasonal"))
        errors = torch.stack([each - future for each in (self(history), history[:, -1:], seasonal)])
        absolute = errors.abs().sum((1, 2))
        return absolute[0].sum(), (absolute, errors.square().sum((1, 2)))

    def flops(self, batch: Batch) -> int:
        weights = sum(weight.numel() for weight in self.recurrent.parameters() if weight.dim() == 2)
        return 2 * weights * batch.tensors["history"].numel() // self.segment

    def encode(self, inputs: list[Any]) -> Encoded:
        windows = torch.from_numpy((np.stack(inputs) - self.scaling.means) / self.scaling.deviations).float()
        return np.zeros(len(inputs)), lambda chosen: Batch({"history": windows[chosen]}, 0, 0)

    def answers(self, batch: Batch) -> list[Any]:
        forecasts = self.scaling.restored(self(batch.tensors["history"]).cpu().numpy())
        return [dict(zip(self.columns, each, strict=True)) for each in forecasts.transpose(0, 2, 1).tolist()]
