"""The transcriber: recurrent layers over frames, trained by connectionist temporal classification (CTC)."""

import heapq
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from nlp_lstm.checks import check_flag
from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard
from nlp_lstm.data.buckets import MOST_STEPS, EvaluationBuckets
from nlp_lstm.data.pairs import decode_sentence, token_texts
from nlp_lstm.data.ragged import unpack
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.data.transcripts import Transcripts, plain_transcript
from nlp_lstm.kernels.ctc import ctc_loss
from nlp_lstm.nn import SequenceDropout
from nlp_lstm.nn.linear import Linear
from nlp_lstm.tasks.base import Record, State, Step
from nlp_lstm.tasks.error_rates import character_edits, error_counts, error_rates
from nlp_lstm.tasks.exhibits import MOST_EXAMPLES, MOST_TOKENS, Examples, Exhibit, HeatMap, Picture
from nlp_lstm.tasks.frame_pictures import frames_map, packed_steps, step_extent, step_labels
from nlp_lstm.tasks.frame_reader import FrameReader, ReadsFrames
from nlp_lstm.tasks.inspection import gate_maps
from nlp_lstm.tasks.saved import TOKENIZER_FILE
from nlp_lstm.tasks.text_encoder import TextEncoder, TextEncoderSettings

_MOST_DRAWN_TOKENS = 30


class Transcriber(ReadsFrames):
    """CTC's blank is the tokenizer's line end, which no transcript holds."""

    name = "transcribe"
    selection = ("cer", "min")

    def __init__(
        self,
        reader: FrameReader,
        tokenizer: Tokenizer,
        settings: TextEncoderSettings,
        lowercase: bool = False,
        orthogonal: bool = True,
    ) -> None:
        super().__init__()
        check_flag("lowercase", lowercase)
        self.reader, self.tokenizer, self.settings, self.lowercase = reader, tokenizer, settings, lowercase
        self.encoder = TextEncoder(reader.projection(settings), settings, orthogonal=orthogonal)
        self.dropout = SequenceDropout(settings.dropout, locked=settings.locked_dropout)
        self.output = Linear(self.encoder.output_size, len(tokenizer))

    def forward(self, steps: Tensor, batch_sizes: Tensor) -> PackedSequence:
        """Log-probabilities [N, V] in fp32, for packed steps [N, stack, features]."""
        features = self.dropout(self.encoder(PackedSequence(steps, batch_sizes)))
        logits = self.output(features.data)
        return PackedSequence(logits.float().log_softmax(1), batch_sizes)

    def step(self, batch: Batch, state: State) -> Step:
        scores = self(batch.tensors["steps"], batch.host["batch_sizes"])
        loss = ctc_loss(
            scores, batch.tensors["targets"], batch.host["target_lengths"], self.tokenizer.line_end
        )
        totals = {"loss": loss.detach(), "count": loss.new_full((), int(batch.host["counts"].sum()))}
        if not self.training:
            totals["too_long"] = batch.host["too_long"].sum()
            totals |= error_counts([record["text"] for record in self._decode(scores)], batch.texts)
        return Step(loss, totals)

    def _decode(self, scores: PackedSequence) -> Iterator[Record]:
        """Greedily: each step's likeliest token, with runs merged and blanks dropped."""
        rows, tokenizer = scores.data, self.tokenizer
        if tokenizer.unknown is not None:
            rows = rows.clone()
            rows[:, tokenizer.unknown] = -math.inf
        chances, best = (unpack(part.detach(), scores.batch_sizes) for part in rows.max(1))
        for chance, path in zip(chances, best, strict=True):
            tokens = [token for token, _ in groupby(path.tolist()) if token != tokenizer.line_end]
            yield {"text": plain_transcript(decode_sentence(tokenizer, tokens)), "score": float(chance.sum())}

    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        loss = float(totals["loss"] / totals["count"].clamp(min=1))
        too_long = {"too_long": float(totals["too_long"])} if totals["too_long"] else {}
        return {"loss": loss, **error_rates(totals), **too_long}

    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        split = Transcripts.encode(self.reader.split(files, encoding), self.tokenizer, self.lowercase)
        return cut_for_evaluation(split, batch_size, Shard())

    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        return self._predict_packed(inputs, batch_size, lambda *packed: self._decode(self(*packed)))

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        """The transcripts with the most wrong characters, and how the first of them comes about."""
        found = (
            (character_edits(record["text"], batch.texts[row]), record["text"], batch, row)
            for batch in batches
            for row, record in enumerate(
                self._decode(self(batch.tensors["steps"], batch.host["batch_sizes"]))
            )
        )
        if not (worst := heapq.nlargest(MOST_EXAMPLES, found, lambda each: each[0])):
            return []
        rows = [(batch.names[row], batch.texts[row], text, str(edits)) for edits, text, batch, row in worst]
        *_, batch, row = worst[0]
        steps = packed_steps(batch.tensors["steps"], batch.host["batch_sizes"], row)
        return [
            Examples("transcripts", ("sequence", "reference", "transcript", "wrong characters"), rows),
            Picture("alignment", f"Reference: {batch.texts[row]}", self._alignment_maps(steps)),
        ]

    def inspect(self, text: Any) -> Picture:
        steps = self.reader.inspected(text).to(self.device)
        gates = gate_maps(self.encoder.recurrent, self.encoder.embed(steps), step_labels(steps))
        return Picture(
            "inspection", f"Transcription{step_extent(steps)}", self._alignment_maps(steps) + gates
        )

    def _alignment_maps(self, steps: Tensor) -> list[HeatMap]:
        """The frames, and the probabilities of the tokens that are ever likely, in the order of their peaks."""
        scores = self(steps, torch.ones(len(steps), dtype=torch.long))
        (record,) = self._decode(scores)
        chances = scores.data[:MOST_TOKENS].exp().cpu()
        peaks, places = chances.max(0)
        count = int((peaks > 0.05).sum().clamp(1, _MOST_DRAWN_TOKENS))
        shown = sorted(peaks.topk(count).indices.tolist(), key=lambda token: int(places[token]))
        names = [
            "blank" if token == self.tokenizer.line_end else token_texts(self.tokenizer, [token])[0]
            for token in shown
        ]
        spelling = HeatMap(
            f"transcript: {record['text']}", chances[:, shown].T, "share", step_labels(steps), names
        )
        return [frames_map(self.reader, self.encoder, steps), spelling]

    def save_assets(self, folder: Path) -> dict[str, Any]:
        self.tokenizer.save(folder / TOKENIZER_FILE)
        return {
            **self.reader.to_json(),
            "tokenizer": self.tokenizer.kind,
            "lowercase": self.lowercase,
            "model": self.settings.portable(),
        }

    @classmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        return cls(
            FrameReader.from_json(settings),
            Tokenizer.load(settings["tokenizer"], folder / TOKENIZER_FILE),
            TextEncoderSettings(**settings["model"]),
            settings["lowercase"],
            orthogonal=False,
        )


def cut_for_evaluation(split: Transcripts, batch_size: int, shard: Shard) -> EvaluationBatches:
    return EvaluationBuckets(split.split.steps.lengths, split.collate, batch_size, shard, MOST_STEPS)
