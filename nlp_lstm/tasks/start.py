"""What a text model starts from: nothing, `model.pretrained_embeddings` or `model.init_from`."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from nlp_lstm.checks import check_flag
from nlp_lstm.data.labels import Labels
from nlp_lstm.data.pretrained import HubEmbeddings, WordVectors, open_embeddings
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.saved import (
    CONFIG_FILE,
    TOKENIZER_FILE,
    is_model_folder,
    load_weights,
    read_config,
    read_weights,
)
from nlp_lstm.tasks.text_encoder import TextEncoder

_log = logging.getLogger(__name__)

# What the encoder of another task takes over from a language model.
_RECURRENT_SHAPE = ("embedding_size", "hidden_size", "num_layers", "cell", "layer_norm")
_UNLABELLED = ("lm", "seq2seq")
_PRETRAINED_SPREAD = 0.5
_LOW_COVERAGE = 0.8


class Start:
    """A task's data holds one, made from `${model.pretrained_embeddings}` and `${model.init_from}`.

    It asks it for the tokenizer and labels, passes the `model` settings through `settings`, builds the model,
    and has it filled by `initialise`. The model saves its settings as {"tokenizer": kind, "model": {...}}.
    """

    def __init__(self, task: str, pretrained_embeddings: object = None, init_from: object = None) -> None:
        for key, value in (("pretrained_embeddings", pretrained_embeddings), ("init_from", init_from)):
            if value == "":
                raise UserError(f"model.{key} is empty. Set it, or leave it null.")
        if pretrained_embeddings is not None and init_from is not None:
            raise UserError(
                "model.init_from brings its own embeddings. Add model.pretrained_embeddings=null to use it."
            )
        self._task = task
        self._name = None if pretrained_embeddings is None else str(pretrained_embeddings)
        if self._name is not None and is_model_folder(Path(self._name).expanduser()):
            raise UserError(f"{self._name} is a model of nlp-lstm. To start from it, use model.init_from.")
        self._embeddings = None if self._name is None else open_embeddings(self._name)
        self.folder = None if init_from is None else Path(str(init_from)).expanduser()

    @property
    def from_nothing(self) -> bool:
        return self.folder is None and self._embeddings is None

    @property
    def continues(self) -> bool:
        """Whether `folder` holds a model of the same task, whose other assets are then to be kept too."""
        return self.folder is not None and self.saved["task"] == self._task

    @cached_property
    def given_tokenizer(self) -> Tokenizer | None:
        """The tokenizer that comes with the weights, in place of the `tokenizer` settings."""
        if self.folder is not None:
            return Tokenizer.load(self.saved["tokenizer"], self.folder / TOKENIZER_FILE)
        return self._embeddings.tokenizer if isinstance(self._embeddings, HubEmbeddings) else None

    def identity(self) -> object:
        """A JSON value that changes whenever `fit_tokenizer` or `fit_labels` would answer differently."""
        return [
            None if self.given_tokenizer is None else self.given_tokenizer.digest(),
            self._embeddings.identity() if isinstance(self._embeddings, WordVectors) else None,
            None if self._saved_labels is None else self._saved_labels.names,
        ]

    def check_tokenizer(self, settings: TokenizerSettings) -> None:
        if isinstance(self._embeddings, WordVectors) and settings.kind == "bpe":
            raise UserError(f"{self._name} holds vectors of whole words. Add tokenizer=word.")

    def fit_tokenizer(self, settings: TokenizerSettings, texts: Sequence[str]) -> Tokenizer:
        """A file of vectors adds its own words, so that those which training lacks still have a meaning."""
        if self.given_tokenizer is not None:
            return self.given_tokenizer
        self.check_tokenizer(settings)
        tokenizer = Tokenizer.fit(settings, texts)
        if isinstance(self._embeddings, WordVectors):
            return tokenizer.with_words(self._embeddings.words(), texts, settings.vocabulary_size)
        return tokenizer

    def fit_labels(self, seen: Iterable[str]) -> Labels:
        """A model that goes on training keeps its labels, unless the data has others."""
        labels, saved = Labels.fit(seen), self._saved_labels
        return saved if saved is not None and all(name in saved for name in labels.names) else labels

    def keeps(self, labels: Labels) -> bool:
        """Whether these are the labels of a model that goes on training."""
        return self._saved_labels is not None and self._saved_labels.names == labels.names

    def settings(self, given: Mapping[str, Any], shape: Collection[str]) -> dict[str, Any]:
        """The `model` settings, less the two that made this, and with the sizes that the weights dictate.

        `shape` names those that a model which goes on training cannot change.
        """
        settings = {key: given[key] for key in given if key not in ("pretrained_embeddings", "init_from")}
        frozen = self._embeddings is not None
        if self._embeddings is not None:
            settings["embedding_size"] = self._embeddings.size
        elif self.folder is not None:
            taken = {key: self.saved_setting(key) for key in (shape if self.continues else _RECURRENT_SHAPE)}
            if not self.continues and self.saved_setting("last_hidden_size"):
                taken["num_layers"] -= 1  # An encoder's layers have one width.
            if changed := [f"{key}={value}" for key, value in taken.items() if settings.get(key) != value]:
                _log.info("Taken from %s: its tokenizer, %s.", self.folder, ", ".join(changed))
            settings.update(taken)
            frozen = self.saved["model"].get("freeze_embeddings", False)
        if settings.get("freeze_embeddings") is None:
            settings["freeze_embeddings"] = frozen
        check_flag("model.freeze_embeddings", settings["freeze_embeddings"])
        return settings

    def saved_setting(self, key: str) -> Any:
        if key not in self.saved["model"]:
            raise UserError(f"The {CONFIG_FILE} in {self.folder} lacks the setting {key}.")
        return self.saved["model"][key]

    def initialise(
        self,
        model: nn.Module,
        encoder: TextEncoder,
        tokenizer: Tokenizer,
        token_counts: np.ndarray,
        labels: Labels | None = None,
        label_weights: Collection[str] = (),
    ) -> None:
        """Fill a new model. `token_counts` [V] are of the training split.

        Weights whose names start with one of `label_weights` stay as they are if the labels have changed.
        """
        if self.folder is None:
            self.fill_table(
                encoder.embedding.weight,
                tokenizer,
                token_counts,
                _PRETRAINED_SPREAD / encoder.embedding_scale,
            )
        elif not self.continues:
            scale = (
                self.saved_setting("embedding_size") ** 0.5 if self.saved_setting("scale_embeddings") else 1
            )
            encoder.copy_language_model(read_weights(self.folder), scale)
        elif labels is None or self.keeps(labels):
            load_weights(model, self.folder)
        else:
            _log.info("The labels differ from those of %s, so the output layer starts afresh.", self.folder)
            load_weights(model, self.folder, skipped=label_weights)

    @torch.no_grad()
    def fill_table(
        self, table: Tensor, tokenizer: Tokenizer, token_counts: np.ndarray, spread: float
    ) -> None:
        """Write any pretrained vectors into `table` [V, E], centred, each with `spread` as its deviation.

        Published tables share a large offset and their rows differ in length, so no recipe suits them raw.
        """
        if self._embeddings is None:
            return
        vectors, found = self._embeddings.vectors(tokenizer)
        covered = found.numpy() & (np.arange(len(tokenizer)) != tokenizer.unknown)
        counts = np.where(np.arange(len(tokenizer)) == tokenizer.line_end, 0, token_counts)
        share = counts[covered].sum() / max(1, counts.sum())
        centred = vectors[found] - vectors[found].mean(0)
        if not share or not centred.any():
            raise UserError(
                f"{self._name} tells none of the training tokens apart. Is it for their language?"
            )
        table[found] = functional.normalize(centred) * spread * table.shape[1] ** 0.5
        _log.info(
            "%s covers %.1f%% of the training tokens, and %d of the %d different ones.%s",
            *(self._name, 100 * share, np.count_nonzero(counts[covered]), np.count_nonzero(counts)),
            " The rest are learnt only if the embeddings are not frozen (model.freeze_embeddings)."
            if share < _LOW_COVERAGE
            else "",
        )

    @cached_property
    def saved(self) -> dict[str, Any]:
        """What `save_assets` returned for the model in `folder`, and its task."""
        assert self.folder is not None
        config = read_config(self.folder)
        task, settings = config.get("task"), config.get("settings")
        if task not in ("lm", self._task):
            allowed = " or ".join(dict.fromkeys(["lm", self._task]))
            raise UserError(f"model.init_from needs a model of task {allowed}, but {self.folder} is {task}.")
        if not isinstance(settings, dict) or not {"tokenizer", "model"} <= settings.keys():
            raise UserError(f"{self.folder / CONFIG_FILE} is damaged: its settings are missing.")
        return {**settings, "task": task}

    @cached_property
    def _saved_labels(self) -> Labels | None:
        return None if self.folder is None or self.saved["task"] in _UNLABELLED else Labels.load(self.folder)
