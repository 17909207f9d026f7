"""Pretrained input embeddings: a text file of word vectors, or the table and tokenizer of a Hub model."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from nlp_lstm.data.cache import file_digest
from nlp_lstm.data.text_files import read_text, split_lines, typed_path
from nlp_lstm.data.tokenizer import Tokenizer
from nlp_lstm.errors import UserError

# How the families of models end the name of their input table.
_TABLE_NAMES = (
    "word_embeddings.weight",
    "wte.weight",
    "shared.weight",
    "embed_tokens.weight",
    "tok_embeddings.weight",
    "embed_in.weight",
    "embedding.weight",
    "embeddings",
)
_FILE_SUFFIXES = (".txt", ".vec", ".gz", ".bin", ".zip")


class WordVectors:
    """A GloVe, word2vec or fastText text file: on each line a word and its numbers."""

    def __init__(self, path: Path) -> None:
        if path.suffix in (".bin", ".zip"):
            raise UserError(
                f"{path} is not a text file. model.pretrained_embeddings reads word vectors as plain or "
                "gzipped text: unzip them, or save them with binary=False."
            )
        self._path = path

    def identity(self) -> object:
        return file_digest(self._path)

    @cached_property
    def size(self) -> int:
        for _, line in self._lines():
            if " " in line:
                return line.count(" ")
            break
        raise UserError(f"{self._path} holds no word vectors: each line needs a word, then its numbers.")

    def words(self) -> Iterator[str]:
        """In the file's order, which by custom has the commonest first."""
        return (word for _, word, _ in self._entries())

    def vectors(self, tokenizer: Tokenizer) -> tuple[Tensor, Tensor]:
        """A table [V, E] for the tokenizer's entries, and [V] whether the file has each, in any case."""
        wanted: dict[str, list[int]] = {}
        for index, entry in enumerate(tokenizer.entries):
            wanted.setdefault(entry.lower(), []).append(index)
        table = np.zeros((len(tokenizer), self.size), dtype=np.float32)
        found = np.zeros(len(tokenizer), dtype=bool)
        for number, word, numbers in self._entries():
            for index in wanted.get(word.lower(), ()):
                if not found[index] or word == tokenizer.entries[index]:
                    table[index], found[index] = self._parse(number, numbers), True
        return torch.from_numpy(table), torch.from_numpy(found)

    def _lines(self) -> Iterator[tuple[int, str]]:
        for number, line in enumerate(split_lines(read_text(self._path, "utf-8")), 1):
            line = line.rstrip(" ")
            is_header = number == 1 and line.count(" ") == 1 and line.replace(" ", "").isdecimal()
            if line and not is_header:
                yield number, line

    def _entries(self) -> Iterator[tuple[int, str, str]]:
        for number, line in self._lines():
            spare = line.count(" ") - self.size  # A few of GloVe's words hold spaces.
            if spare < 0:
                raise UserError(f"{self._path}, line {number}: {self.size + spare} numbers, not {self.size}.")
            *word, numbers = line.split(" ", spare + 1)
            yield number, " ".join(word), numbers

    def _parse(self, number: int, numbers: str) -> np.ndarray:
        try:
            return np.asarray_chkfinite(numbers.split(" "), dtype=np.float32)
        except ValueError as error:
            raise UserError(f"{self._path}, line {number}: this is not a word vector ({error}).") from error


class HubEmbeddings:
    """A model on the Hugging Face Hub, or a local folder laid out like one. None of its code is run."""

    def __init__(self, name: str) -> None:
        self._name = name

    @cached_property
    def tokenizer(self) -> Tokenizer:
        return Tokenizer.adopt(self._file("tokenizer.json"))

    @property
    def size(self) -> int:
        return self._table.shape[1]

    def vectors(self, tokenizer: Tokenizer) -> tuple[Tensor, Tensor]:
        """As `WordVectors.vectors`. Only the line end, which is our addition, can be missing."""
        shared = min(len(self._table), len(tokenizer))
        if shared < len(tokenizer) - 1:
            raise UserError(f"{self._name} has {shared} embeddings for {len(tokenizer) - 1} tokens.")
        table = torch.zeros(len(tokenizer), self.size)
        table[:shared] = self._table[:shared]
        found = torch.arange(len(tokenizer)) < shared
        found[tokenizer.line_end] = False
        return table, found

    @cached_property
    def _table(self) -> Tensor:
        try:
            with safe_open(self._weights_file(), "pt") as weights:
                return weights.get_tensor(self._table_name(list(weights.keys()))).float()
        except (OSError, SafetensorError, json.JSONDecodeError, KeyError) as error:
            raise UserError(f"The weights of {self._name} are damaged: {error}") from error

    def _weights_file(self) -> Path:
        """Of a model in several files, only the one with the table is fetched."""
        if whole := self._optional_file("model.safetensors"):
            return whole
        if index := self._optional_file("model.safetensors.index.json"):
            files = json.loads(index.read_text(encoding="utf-8"))["weight_map"]
            return self._file(files[self._table_name(list(files))])
        raise UserError(f"{self._name} has no model.safetensors. Other formats of weights are not read.")

    def _table_name(self, names: list[str]) -> str:
        for ending in _TABLE_NAMES:
            for name in sorted(names, key=len):
                if f".{name}".endswith(f".{ending}"):
                    return name
        raise UserError(f"{self._name} has no table of token embeddings named {', '.join(_TABLE_NAMES)}.")

    def _file(self, name: str) -> Path:
        if path := self._optional_file(name):
            return path
        raise UserError(f"{self._name} has no {name}, which model.pretrained_embeddings needs.")

    def _optional_file(self, name: str) -> Path | None:
        folder = typed_path(self._name)
        if folder.is_dir():
            return folder / name if (folder / name).is_file() else None
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

        try:
            return Path(hf_hub_download(self._name, name))
        except Exception as error:  # The library and its HTTP clients share no narrower base class.
            if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
                return None
            raise UserError(
                f"model.pretrained_embeddings={self._name} is not a file or folder, and cannot be fetched "
                f"from the Hugging Face Hub: {' '.join(str(error).split())}"
            ) from error


def open_embeddings(name: str) -> WordVectors | HubEmbeddings:
    path = typed_path(name)
    if path.is_file():
        return WordVectors(path)
    # A mistyped path should not be sent to the Hub.
    if not path.is_dir() and (
        name.startswith((".", "~", "/")) or name.count("/") > 1 or path.suffix in _FILE_SUFFIXES
    ):
        raise UserError(f"model.pretrained_embeddings: there is no file or folder {path}.")
    return HubEmbeddings(name)
