"""The captioner: the translator with frames as its source."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.data.batch import Batch
from nlp_lstm.data.frame_splits import FrameSplit
from nlp_lstm.data.pairs import EncodedPairs, encode_sentences
from nlp_lstm.data.ragged import Ragged
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.decoding.beam import Search
from nlp_lstm.limits import CAPTIONED_STEPS, SENTENCE_TOKENS, TEXT_CHARACTERS, limited
from nlp_lstm.tasks.base import Record
from nlp_lstm.tasks.exhibits import MOST_EXAMPLES, MOST_TOKENS, Examples, Exhibit, HeatMap, Picture
from nlp_lstm.tasks.frame_pictures import frames_map, packed_steps, step_extent, step_labels
from nlp_lstm.tasks.frame_reader import FrameReader, answer_every_row
from nlp_lstm.tasks.inspection import trimmed
from nlp_lstm.tasks.seq2seq import Tokenizers, Translator
from nlp_lstm.tasks.seq2seq_exhibits import spread
from nlp_lstm.tasks.seq2seq_network import TranslatorSettings

_ATTENDED = 2


class Captioner(Translator):
    """Its only tokenizer is the target's. `length_ratio` is in tokens for each step of the source."""

    name = "captioning"

    def __init__(
        self,
        reader: FrameReader,
        tokenizer: Tokenizer,
        settings: TranslatorSettings,
        search: Search = Search(),  # noqa: B008 (it is frozen)
        length_ratio: float = 2.0,
        orthogonal: bool = True,
    ) -> None:
        tokenizers, frames = Tokenizers(tokenizer, tokenizer), reader.projection(settings)
        super().__init__(tokenizers, settings, search, length_ratio, orthogonal=orthogonal, frames=frames)
        self.reader = reader

    @property
    def typical_file(self) -> str:
        return self.reader.typical_file

    def _read_pairs(self, files: Sequence[Path], encoding: str) -> EncodedPairs:
        return captioned(self._chosen_reader.split(files, encoding), self.tokenizers.target)

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        return self._chosen_reader.inputs(file, encoding)

    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        translate = super().predict
        return answer_every_row(inputs, lambda filled: translate(filled, batch_size), ("text", "score"))

    @property
    def _chosen_reader(self) -> FrameReader:
        return self.reader.choosing(self._columns.source, self._columns.target)

    def _source_encoder(self) -> Callable[[list[Any]], Sequence[Any]]:
        return limited(self.reader.steps, CAPTIONED_STEPS)

    def _describe_source(self, source: Any) -> Record:
        return {"source_frames": [step * self.reader.format.stack for step in range(len(source))]}

    def _count_filled(self, source: PackedSequence) -> int:
        return int(source.batch_sizes[0])

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        """The same sequences at every step, evenly spread from the longest to the shortest."""
        places = [(batch, row) for batch in batches for row in range(len(batch.texts))]
        if not (places := [places[index] for index in spread(len(places), MOST_EXAMPLES)]):
            return []
        sources = [
            packed_steps(batch.tensors["source"], batch.host["source_sizes"], row) for batch, row in places
        ]
        records = self._attending(sources)
        rows = [
            (batch.names[row], batch.texts[row], record["text"])
            for (batch, row), record in zip(places, records, strict=True)
        ]
        maps = [_attention_map(records[at], sources[at]) for at in spread(len(records), _ATTENDED)]
        return [
            Examples("captions", ("sequence", "reference", "caption"), rows),
            Picture("attention", f"Attention on the {split} split", maps),
        ]

    def inspect(self, text: Any) -> Picture:
        steps = self.reader.inspected(text).to(self.device)
        (record,) = self._attending([steps])
        maps = [frames_map(self.reader, self.network.encoder, steps), _attention_map(record, steps)]
        return Picture("inspection", f"Attention{step_extent(steps)}", maps)

    def _attending(self, sources: Sequence[Tensor]) -> list[Record]:
        frames = [steps.flatten(0, 1) for steps in sources]
        return list(self.with_options(attention=True).predict(frames, len(frames)))

    def save_assets(self, folder: Path) -> dict[str, Any]:
        return {**super().save_assets(folder), **self.reader.to_json()}

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        return cls(
            FrameReader.from_json(settings),
            Tokenizers.load(folder, settings).target,
            TranslatorSettings(**settings["model"]),
            Search(**settings["search"]),
            settings["length_ratio"],
            orthogonal=False,
        )


def captioned(split: FrameSplit, tokenizer: Tokenizer, max_tokens: int | None = None) -> EncodedPairs:
    """Captions of more than `max_tokens` are going to be left out, and so may have any length."""
    CAPTIONED_STEPS.check_each(split.steps.lengths, split.places)
    TEXT_CHARACTERS.check_each(map(len, split.targets), split.places)
    targets = Ragged.of(encode_sentences(tokenizer, split.targets))
    tokens = targets.lengths - 1
    SENTENCE_TOKENS.check_each(tokens * (tokens <= (max_tokens or np.inf)), split.places)
    return EncodedPairs(split.steps, targets, split.targets, split.names)


def _attention_map(record: Record, steps: Tensor) -> HeatMap:
    weights = torch.tensor(record["attention"])[:MOST_TOKENS, :MOST_TOKENS]
    tokens = trimmed(record["target_tokens"][:MOST_TOKENS])
    return HeatMap(record["text"], weights, "weight", step_labels(steps), tokens, "frame", "caption")
