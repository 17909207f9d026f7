"""Turn running text into cached, memory-mapped token streams, in bounded memory."""

import json
import math
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np

from nlp_lstm.data.cache import cached_folder, file_digest, reading_cached
from nlp_lstm.data.chunks import KeptTexts, in_groups
from nlp_lstm.data.progress import progress_bar
from nlp_lstm.data.text_files import find_cut, split_blocks
from nlp_lstm.data.text_sources import TextSource
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.errors import UserError

# Raise it whenever the same text and settings would give other tokens.
_CACHE_VERSION = 1
_VALIDATION_SHARE = 0.05
_VALIDATION_TOKENS = 200_000
# The validation part is chosen before there is a tokenizer to count with.
_BYTES_PER_TOKEN = {"char": 1, "bpe": 3, "pretrained": 4, "word": 4, "whitespace": 5}
# BPE can spell any text, so a sample settles its merges. The other kinds must see every word.
_BPE_SAMPLE_BYTES = 32 << 20
# A training text up to this size stays in memory between fitting and tokenizing, already cut into chunks.
_KEPT_BYTES = 16 << 20
_BLOCKS_PER_BATCH = 16


@dataclass(frozen=True)
class TokenStream:
    """A whole split. It is read as a ring, so the first token follows the final line end."""

    tokens: np.ndarray
    characters: int

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True)
class Corpus:
    tokenizer: Tokenizer
    streams: dict[str, TokenStream]
    # How often each entry occurs in the training split.
    token_counts: np.ndarray
    # Of the tokenizer and of each split's tokens.
    digests: dict[str, str]


def prepare_corpus(
    sources: Mapping[str, TextSource], settings: TokenizerSettings | Tokenizer, validate: bool
) -> Corpus:
    """Fit a tokenizer on the training split and tokenize every split, unless the cache has the result.

    A tokenizer given in place of `settings` is used as it is. With `validate`, a part of the training text
    stands in for a missing validation split.
    """
    identities = {split: source.identity() for split, source in sources.items()}
    recipe = settings.digest() if isinstance(settings, Tokenizer) else asdict(settings)
    key = [_CACHE_VERSION, identities, recipe, validate]
    fitted: list[Tokenizer] = []  # If this process builds the entry, it need not load the tokenizer back.
    folder = cached_folder(
        "corpora", key, lambda staging: fitted.append(_build(staging, sources, settings, validate))
    )
    with reading_cached(folder):
        index = json.loads((folder / "index.json").read_text())
        tokenizer = fitted[0] if fitted else Tokenizer.load(settings.kind, folder / "tokenizer.json")
        streams = {
            split: _map_stream(folder / f"{split}.tokens", tokenizer, **size)
            for split, size in index["sizes"].items()
        }
        return Corpus(tokenizer, streams, np.load(folder / "counts.npy"), index["digests"])


def tokenize_source(source: TextSource, tokenizer: Tokenizer) -> TokenStream:
    """The stream that `prepare_corpus` would make of a test split, kept in a temporary file."""
    with tempfile.TemporaryFile() as file:
        counts, characters = _write_tokens(_text_blocks(source, source.read() or ()), tokenizer, file)
        return _map_stream(file, tokenizer, int(counts.sum()), characters)


def _build(
    folder: Path, sources: Mapping[str, TextSource], settings: TokenizerSettings | Tokenizer, validate: bool
) -> Tokenizer:
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        datasets = {
            split: _to_dataset(_text_blocks(source, pieces), Path(scratch) / f"{split}.arrow")
            for split, source in sources.items()
            if (pieces := source.read()) is not None
        }
        if validate and "val" not in datasets:
            datasets["train"], datasets["val"] = _hold_out(datasets["train"], settings.kind, Path(scratch))
            if not len(datasets["val"]):
                raise UserError(
                    f"There is too little text in {sources['train']} to split a validation part off. "
                    "Give more text, or data.val, or data.val=none."
                )
        blocks: dict[str, Iterable[str]] = {
            split: _rows(dataset, f"Tokenizing {split}") for split, dataset in datasets.items()
        }
        if isinstance(settings, Tokenizer):
            tokenizer = settings
        elif datasets["train"].data.nbytes <= _KEPT_BYTES:
            blocks["train"] = KeptTexts(blocks["train"])
            tokenizer = Tokenizer.fit(settings, blocks["train"])
        else:
            tokenizer = _fit_on_long_text(datasets["train"], settings)
        datasets.clear()  # Each file is let go once its blocks are read.
        tokenizer.save(folder / "tokenizer.json")
        digests = {"tokenizer": file_digest(folder / "tokenizer.json")}
        sizes = {}
        for split in list(blocks):
            path = folder / f"{split}.tokens"
            with path.open("wb") as file:
                counts, characters = _write_tokens(blocks.pop(split), tokenizer, file)
            if split == "train":
                np.save(folder / "counts.npy", counts)
            sizes[split] = {"length": int(counts.sum()), "characters": characters}
            digests[split] = file_digest(path)
    (folder / "index.json").write_text(json.dumps({"sizes": sizes, "digests": digests}))
    return tokenizer


def _text_blocks(source: TextSource, pieces: Iterable[str]) -> Iterator[str]:
    blank = True
    with progress_bar("Reading", None, " characters") as bar:
        for block in split_blocks(pieces):
            blank = blank and block.isspace()
            bar.update(len(block))
            # The tokenizer would do the same, but characters must be counted as it sees them.
            yield unicodedata.normalize("NFC", block)
    if blank:
        raise UserError(f"There is no text in {source}: it is empty.")


def _to_dataset(blocks: Iterable[str], path: Path) -> Any:
    """A memory-mapped `datasets.Dataset` with a row for each block.

    The library's own text loader is avoided: it takes names for patterns, splits lines at a lone CR, trusts
    modification times and reports each use over the network.
    """
    import pyarrow as pa
    from datasets import Dataset  # Slow to import, and not needed once the tokens are cached.

    schema = pa.schema({"text": pa.string()})
    with path.open("wb") as file, pa.ipc.new_stream(file, schema) as writer:
        for batch in _batched(blocks):
            writer.write_batch(pa.record_batch([batch], schema=schema))
    return Dataset.from_file(str(path))


def _rows(dataset: Any, description: str) -> Iterator[str]:
    with progress_bar(description, len(dataset), " blocks") as bar:
        for batch in dataset.iter(batch_size=_BLOCKS_PER_BATCH):
            yield from batch["text"]
            bar.update(len(batch["text"]))


def _hold_out(dataset: Any, kind: str, scratch: Path) -> tuple[Any, Any]:
    """Training and validation parts. The latter is the ends of evenly spaced blocks: a sample of it all."""
    budget = _VALIDATION_TOKENS * _BYTES_PER_TOKEN[kind]
    spacing = math.ceil(dataset.data.nbytes * _VALIDATION_SHARE / budget)
    held: list[str] = []

    def remainder() -> Iterator[str]:
        for number, block in enumerate(_rows(dataset, "Splitting")):
            cut = len(block)
            if number % spacing == 0:
                share = math.ceil(len(block) * _VALIDATION_SHARE)
                cut = find_cut(block, max(0, len(block) - 2 * share), len(block) - share)
                if block[cut:].strip():
                    held.append(block[cut:])
                else:
                    cut = len(block)
            yield block[:cut]

    return _to_dataset(remainder(), scratch / "kept.arrow"), _to_dataset(held, scratch / "held.arrow")


def _fit_on_long_text(dataset: Any, settings: TokenizerSettings) -> Tokenizer:
    spacing = math.ceil(dataset.data.nbytes / _BPE_SAMPLE_BYTES) if settings.kind == "bpe" else 1
    return Tokenizer.fit(settings, islice(_rows(dataset, "Fitting the tokenizer"), None, None, spacing))


def _write_tokens(blocks: Iterable[str], tokenizer: Tokenizer, file: IO[bytes]) -> tuple[np.ndarray, int]:
    """Returns the count of each entry, and of characters."""
    counts = np.zeros(len(tokenizer), dtype=np.int64)
    characters = 0
    for group in in_groups(blocks):
        tokens = tokenizer.encode_group(group).values
        file.write(tokens.astype(_token_type(tokenizer)).tobytes())
        counts += np.bincount(tokens, minlength=len(counts))
        characters += sum(map(len, group.texts))
    file.flush()
    return counts, characters


def _map_stream(file: Path | IO[bytes], tokenizer: Tokenizer, length: int, characters: int) -> TokenStream:
    return TokenStream(np.asarray(np.memmap(file, _token_type(tokenizer), "r", shape=length)), characters)


def _token_type(tokenizer: Tokenizer) -> str:
    return "<u2" if len(tokenizer) <= 1 << 16 else "<u4"


def _batched(blocks: Iterable[str]) -> Iterator[list[str]]:
    remaining = iter(blocks)
    while batch := list(islice(remaining, _BLOCKS_PER_BATCH)):
        yield batch
