"""The translator: its loss, metrics and predictions."""

import copy
import logging
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_flag, check_number
from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import Collate, EvaluationBuckets, longest_first, map_in_buckets
from nlp_lstm.data.pair_sources import Pair, PairColumns, PairFiles, read_sources
from nlp_lstm.data.pairs import EncodedPairs, decode_sentence, encode_sentences, token_texts
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.beam import Hypothesis, Search
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError
from nlp_lstm.limits import SENTENCE_TOKENS, TEXT_CHARACTERS, limited
from nlp_lstm.nn import linear_cross_entropy
from nlp_lstm.nn.frames import FrameProjection
from nlp_lstm.tasks import seq2seq_exhibits
from nlp_lstm.tasks.base import Record, State, Step, Task
from nlp_lstm.tasks.exhibits import Exhibit, Picture
from nlp_lstm.tasks.saved import TOKENIZER_FILE
from nlp_lstm.tasks.seq2seq_metrics import overlap_counts, overlap_scores, overlap_signatures
from nlp_lstm.tasks.seq2seq_network import TranslatorNetwork, TranslatorSettings
from nlp_lstm.tasks.seq2seq_search import Searcher

_log = logging.getLogger(__name__)
TARGET_TOKENIZER_FILE = "target_tokenizer.json"
# The settings of `Search` that a run chooses and a model keeps as its defaults.
SAVED_SEARCH = ("beam_size", "length_penalty", "no_repeat_ngram", "max_length")
_SEARCH, _SAMPLING = ({field.name for field in fields(kind)} for kind in (Search, Sampling))
# Evaluation leaves no pair out, so a batch of long ones is made smaller.
_MOST_EVALUATED_STEPS = 1 << 13


@dataclass(frozen=True)
class Tokenizers:
    """With a joint vocabulary both are the same object."""

    source: Tokenizer
    target: Tokenizer

    @property
    def joint(self) -> bool:
        return self.source is self.target

    def encode(self, pairs: Sequence[Pair]) -> EncodedPairs:
        return EncodedPairs.encode(pairs, self.source, self.target)

    def save(self, folder: Path) -> dict[str, str | None]:
        """Returns the JSON settings that `load` needs."""
        self.source.save(folder / TOKENIZER_FILE)
        if not self.joint:
            self.target.save(folder / TARGET_TOKENIZER_FILE)
        return {"tokenizer": self.source.kind, "target_tokenizer": None if self.joint else self.target.kind}

    @classmethod
    def load(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        source = Tokenizer.load(settings["tokenizer"], folder / TOKENIZER_FILE)
        kind = settings["target_tokenizer"]
        return cls(source, source if kind is None else Tokenizer.load(kind, folder / TARGET_TOKENIZER_FILE))


class Translator(Task):
    """`length_ratio` limits the target tokens for each source token, unless the search has a `max_length`.

    With `frames`, that layer takes the place of the source's embeddings.
    """

    name = "seq2seq"
    prediction_batch_size = evaluation_batch_size = 64

    def __init__(
        self,
        tokenizers: Tokenizers,
        settings: TranslatorSettings,
        search: Search = Search(),  # noqa: B008 (it is frozen)
        length_ratio: float = 2.0,
        columns: PairColumns = PairColumns(),  # noqa: B008
        orthogonal: bool = True,
        frames: FrameProjection | None = None,
    ) -> None:
        super().__init__()
        check_number("length_ratio", length_ratio)
        if settings.share_embeddings and not tokenizers.joint:
            raise UserError("model.share_embeddings needs data.joint_vocabulary=true.")
        self.tokenizers, self.settings = tokenizers, settings
        self.search, self.length_ratio = search, length_ratio
        source = len(tokenizers.source) if frames is None else frames
        self.network = TranslatorNetwork(source, len(tokenizers.target), settings, orthogonal)
        self._trained_columns = columns
        self._columns = PairColumns(trained=columns)
        self._sampling: Sampling | None = None
        self._lists_n_best = self._shows_attention = False

    def with_options(self, **options: Any) -> Self:
        """The fields of `Search` or of `Sampling`, `attention`, `source_column` and `target_column`."""
        view = copy.copy(self)  # It shares the weights.
        source, target = options.pop("source_column", None), options.pop("target_column", None)
        view._columns = replace(self._columns, source=source, target=target)
        view._shows_attention = options.pop("attention", False)
        check_flag("attention", view._shows_attention)
        search, sampling = (
            {key: options.pop(key) for key in keys & options.keys()} for keys in (_SEARCH, _SAMPLING)
        )
        super().with_options(**options)  # It refuses what is left.
        if sampling and (unused := sorted(search.keys() - {"max_length"})):
            raise UserError(
                f"{min(sampling)} asks for sampling, and {unused[0]} for a search. Leave one of them out."
            )
        view._lists_n_best = "n_best" in search
        if isinstance(search.get("n_best"), int):
            search.setdefault("beam_size", max(self.search.beam_size, search["n_best"]))
        view.search = replace(self.search, **search)
        view._sampling = Sampling(**sampling) if sampling else None
        return view

    def step(self, batch: Batch, state: State) -> Step:
        """In training the loss includes label smoothing, as leaving it out would take a second softmax."""
        network, targets = self.network, batch.tensors["targets"]
        source, inputs = _packed(batch)
        smoothing = self.settings.label_smoothing if self.training else 0.0
        reading = network.read(source)
        loss = linear_cross_entropy(
            network.decode(inputs, reading), network.output_weight, network.output_bias, targets, smoothing
        )
        totals = {"loss": loss.detach(), "count": targets.new_full((), len(targets))}
        if batch.texts:
            search = replace(self.search, beam_size=int(batch.host.get("beam_size", self.search.beam_size)))
            by_target = self._searcher().search(reading, search)
            found = self._emptied(source, [by_target[row] for row in batch.tensors["source_rows"].tolist()])
            totals |= overlap_counts([self._text(best) for best, *_ in found], batch.texts)
        return Step(loss, totals)

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        loss = totals["loss"] / totals["count"]
        return {"loss": float(loss), "perplexity": float(loss.exp()), **overlap_scores(totals)}

    def signatures(self) -> dict[str, str]:
        return overlap_signatures()

    def breakdown(self, metrics: Mapping[str, float]) -> str:
        return "\n".join(f"{name}  {metrics[name]:5.2f}  {text}" for name, text in self.signatures().items())

    def use_columns(self, text: str | None, label: str | None) -> None:
        raise UserError("A seq2seq model's columns are chosen with --source-column and --target-column.")

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        if self._sampling is not None:
            raise UserError("evaluate always searches. Only predict can sample.")
        split = self._read_pairs(files, encoding)
        return cut_for_evaluation(split, split.collate, batch_size, Shard())

    def _read_pairs(self, files: Sequence[Path], encoding: str) -> EncodedPairs:
        source = PairFiles(list(files), encoding)
        reading = source.read(self._columns)
        for note in reading.notes:
            _log.warning("%s", note)
        pairs = reading.pairs
        check_characters(pairs)
        if not pairs:
            raise UserError(f"There are no pairs in {source}.")
        encoded = self.tokenizers.encode(pairs)
        check_lengths(pairs, encoded)
        return encoded

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        return read_sources(file, encoding, self._columns)

    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        sampling, searcher = self._sampling, self._searcher()
        seeds = random.Random(None if sampling is None else sampling.seed)

        def process(sources: list[Any]) -> list[Record]:
            seeded = sampling and replace(sampling, seed=seeds.getrandbits(63))
            return self._predict_batch(searcher, sources, seeded)

        # Sampling takes the inputs one by one, each with a seed of its own, or all would get the same numbers.
        batch_size = batch_size if sampling is None else 1
        return map_in_buckets(inputs, batch_size, self._source_encoder(), process)

    def _source_encoder(self) -> Callable[[list[Any]], Sequence[Any]]:
        encode = partial(encode_sentences, self.tokenizers.source)
        return limited(encode, SENTENCE_TOKENS, lambda ids: len(ids) - 1)  # Less the line end.

    def _describe_source(self, source: Any) -> Record:
        """What the columns of `attention` stand for."""
        return {"source_tokens": token_texts(self.tokenizers.source, source)}

    def _count_filled(self, source: PackedSequence) -> int:
        """Of the sources, those with more than their line end."""
        return sum(source.batch_sizes.tolist()[1:2])

    def _predict_batch(
        self, searcher: Searcher, sources: list[Any], sampling: Sampling | None
    ) -> list[Record]:
        tokens, batch_sizes = Ragged.of(sources).pack(np.arange(len(sources)))
        source = PackedSequence(tokens.to(self.device), batch_sizes)
        with self.evaluating():
            reading = self.network.read(source)
            if sampling is None:
                found = searcher.search(reading, self.search)
            else:
                found = [[drawn] for drawn in searcher.sample(reading, sampling, self.search.max_length)]
            found = self._emptied(source, found)
            records: list[Record] = []
            for hypotheses in found:
                ranked = [{"text": self._text(each), "score": each.score} for each in hypotheses]
                records.append({**ranked[0], **({"n_best": ranked} if self._lists_n_best else {})})
            if self._shows_attention:
                self._add_attention(records, sources, [best.tokens for best, *_ in found])
        return records

    def _searcher(self) -> Searcher:
        target = self.tokenizers.target
        banned = [] if target.unknown is None else [target.unknown]
        return Searcher(self.network, target.line_end, banned, self.length_ratio)

    def _emptied(self, source: PackedSequence, found: list[list[Hypothesis]]) -> list[list[Hypothesis]]:
        """Blank sources, which come last, get no words. Training has none, so the network makes some up."""
        worded = self._count_filled(source)
        return [*found[:worded], *([Hypothesis([], 0.0)] for _ in found[worded:])]

    def _text(self, hypothesis: Hypothesis) -> str:
        return decode_sentence(self.tokenizers.target, hypothesis.tokens)

    def _add_attention(self, records: list[Record], sources: list[Any], outputs: list[list[int]]) -> None:
        """`attention` has a row for each target token and a column for each source token, line ends included."""
        targets = [[*tokens, self.tokenizers.target.line_end] for tokens in outputs]
        pairs = EncodedPairs(Ragged.of(sources), Ragged.of(targets))
        batch = pairs.collate(np.arange(len(pairs)), Shard())
        weights = self.network.attention(*_packed(batch.to(self.device))).cpu()  # [B, T, S]
        # The rows are those of `collate`: longest target first.
        for index, rows in zip(longest_first(pairs.targets.lengths), weights, strict=True):
            source, target = sources[index], targets[index]
            records[index] |= {
                **self._describe_source(source),
                "target_tokens": token_texts(self.tokenizers.target, target),
                "attention": rows[: len(target), : len(source)].tolist(),
            }

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        return seq2seq_exhibits.exhibits(self, batches, split)

    def inspect(self, text: str) -> Picture:
        return seq2seq_exhibits.inspect(self, text)

    def save_assets(self, folder: Path) -> dict[str, Any]:
        return {
            **self.tokenizers.save(folder),
            "model": self.settings.portable(),
            "search": {key: getattr(self.search, key) for key in SAVED_SEARCH},
            "length_ratio": self.length_ratio,
            "columns": {"source": self._trained_columns.source, "target": self._trained_columns.target},
        }

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        return cls(
            Tokenizers.load(folder, settings),
            TranslatorSettings(**settings["model"]),
            Search(**settings["search"]),
            settings["length_ratio"],
            PairColumns(**settings["columns"]),
            orthogonal=False,  # Such weights are slow to draw, and these are about to be replaced.
        )


def check_characters(pairs: Sequence[Pair]) -> None:
    for pair in pairs:
        TEXT_CHARACTERS.check(max(len(pair.source), len(pair.target)), pair.place)


def check_lengths(pairs: Sequence[Pair], encoded: EncodedPairs, used: np.ndarray | bool = True) -> None:
    """Of the pairs where `used` is true."""
    tokens = np.maximum(encoded.sources.lengths, encoded.targets.lengths) - 1
    SENTENCE_TOKENS.check_each((tokens * used).tolist(), (pair.place for pair in pairs))


def cut_for_evaluation(
    pairs: EncodedPairs, collate: Collate, batch_size: int, shard: Shard
) -> EvaluationBatches:
    lengths = np.maximum(pairs.sources.lengths, pairs.targets.lengths)
    return EvaluationBuckets(lengths, collate, batch_size, shard, _MOST_EVALUATED_STEPS)


def _packed(batch: Batch) -> tuple[PackedSequence, PackedSequence]:
    """The network's `source` and `inputs`."""
    tensors, host = batch.tensors, batch.host
    return (
        PackedSequence(tensors["source"], host["source_sizes"], tensors["source_rows"]),
        PackedSequence(tensors["inputs"], host["target_sizes"]),
    )
