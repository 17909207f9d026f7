"""A language model's data for one run."""

import logging
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import torch

from nlp_lstm.checks import check_integer
from nlp_lstm.data.batch import EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.corpus import Corpus, prepare_corpus
from nlp_lstm.data.origin import Origin
from nlp_lstm.data.sentences import TrainingSentences
from nlp_lstm.data.streams import TrainingStreams
from nlp_lstm.data.tables import is_table
from nlp_lstm.data.text_files import DEFAULT_ENCODING, check_encoding
from nlp_lstm.data.text_sources import FileText, Paths, TextColumn, TextSource, path_names
from nlp_lstm.data.tokenizer import TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.limits import WINDOW_TOKENS
from nlp_lstm.tasks.lm import LanguageModel, cut_for_evaluation
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.tasks.saved import load_weights
from nlp_lstm.tasks.start import Start

_log = logging.getLogger(__name__)

# What a model that goes on training cannot change.
_SHAPE = (
    *("embedding_size", "hidden_size", "num_layers", "cell", "layer_norm", "bidirectional"),
    *("last_hidden_size", "tie_embeddings", "scale_embeddings", "final_norm"),
)


class LanguageModelData:
    """The `TaskData` of `task=lm`. Its arguments are the `data` settings of conf/task/lm.yaml."""

    def __init__(
        self,
        *,
        tokenizer: Mapping[str, Any],
        batch_size: int,
        bptt: int,
        train: Paths | None = None,
        val: Paths | None = None,
        test: Paths | None = None,
        hub: str | None = None,
        hub_config: str | None = None,
        text_column: str | None = None,
        encoding: str = DEFAULT_ENCODING,
        preset: Mapping[str, Any] | None = None,
        bidirectional: bool = False,
        pretrained_embeddings: str | None = None,
        init_from: str | None = None,
    ) -> None:
        check_integer("data.batch_size", batch_size)
        WINDOW_TOKENS.check_setting("data.bptt", bptt)
        check_encoding(encoding)
        self._origin = Origin(train, val, test, hub, hub_config, preset)
        if text_column is not None and train is None and self._origin.preset.hub is None:
            raise UserError("data.text_column applies to tables and to data.hub. This preset is plain text.")
        if tables := [name for name in path_names(train or []) if is_table(Path(name))]:
            _log.warning(
                "A language model reads only the texts of %s. To classify, add task=sentiment.", tables[0]
            )
        self._column = TextColumn(None if text_column is None else str(text_column))
        self._tokenizer_settings = TokenizerSettings(**tokenizer)
        self._start = Start(LanguageModel.name, pretrained_embeddings, init_from)
        self._start.check_tokenizer(self._tokenizer_settings)
        if self._start.continues:
            bidirectional = self._start.saved_setting("bidirectional")
        self._encoding = encoding
        self._batch_size, self._bptt, self._bidirectional = batch_size, bptt, bidirectional

    @cached_property
    def corpus(self) -> Corpus:
        sources: dict[str, TextSource] = {}
        for split, paths in self._origin.paths.items():
            if paths is None:
                if source := self._origin.preset.source(split, self._column.chosen or "text"):
                    sources[split] = source
            else:
                sources[split] = FileText(paths, self._encoding, self._column)
        tokenizer = self._start.given_tokenizer or self._tokenizer_settings
        return prepare_corpus(sources, tokenizer, validate=self._origin.validates)

    def prepare(self) -> None:
        # Cutting the batches also refuses a text that is too short for them.
        self.training_batches(Shard(), seed=0)

    def build_model(self, **settings: Any) -> LanguageModel:
        settings = self._start.settings(settings, _SHAPE)
        frozen = settings.pop("freeze_embeddings")
        checked = LanguageModelSettings(**settings)
        if checked.bidirectional != self._bidirectional:
            raise UserError("data.bidirectional must follow model.bidirectional. Set only the latter.")
        model = LanguageModel(self.corpus.tokenizer, checked, text_column=self._column.chosen)
        table, counts = model.network.embedding.weight, self.corpus.token_counts
        if self._start.folder is None:
            if not checked.uniform_start:
                model.network.start_from_unigram(torch.from_numpy(counts))
            self._start.fill_table(table, self.corpus.tokenizer, counts, checked.embedding_size**-0.5)
        else:
            load_weights(model, self._start.folder)
        table.requires_grad_(not frozen)
        return model

    def fingerprint(self) -> dict[str, str]:
        return dict(self.corpus.digests)

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches:
        stream = self.corpus.streams["train"]
        if self._bidirectional:
            return TrainingSentences(stream, self.corpus.tokenizer.line_end, self._batch_size, shard, seed)
        return TrainingStreams(stream, self._batch_size, self._bptt, shard, seed)

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        stream = self.corpus.streams.get(split)
        if stream is None:
            return None
        return cut_for_evaluation(stream, self.corpus.tokenizer, self._bidirectional, self._batch_size, shard)
