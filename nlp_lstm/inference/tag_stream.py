"""Tag a text that arrives in chunks."""

import re
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from nlp_lstm.data.batch import Shard
from nlp_lstm.data.entities import find_entities
from nlp_lstm.data.streams import EVALUATION_WINDOW
from nlp_lstm.data.tokenizer import check_texts
from nlp_lstm.data.word_batches import EncodedSentences
from nlp_lstm.data.word_splitter import Span
from nlp_lstm.inference.streaming import Stream, require_one_way
from nlp_lstm.tasks.base import Record
from nlp_lstm.tasks.tagging import SplitText, Tagger

# Up to the last white space, which no word reaches across.
_UP_TO_SPACE = re.compile(r".*[ \t\n]", re.DOTALL)


@dataclass(frozen=True)
class _Paths:
    """Viterbi's search, a word at a time. A tag is final once the best paths to all the latest tags share it."""

    # [K + 1, K + 1], laid out as a CRF's.
    table: np.ndarray
    # [K]: the score of the best path to each tag of the latest word.
    best: np.ndarray | None = None
    # [K, open words]: those paths, from the first word whose tag is not final.
    paths: np.ndarray | None = None

    def extend(self, scores: np.ndarray) -> tuple[list[int], Self]:
        """The tags that have become final with one more word's scores [K]."""
        tags = np.arange(len(scores))
        if self.best is None or self.paths is None:
            best, paths = self.table[-1, :-1] + scores, tags[:, None]
        else:
            steps = self.best[:, None] + self.table[:-1, :-1]
            best, paths = steps.max(0) + scores, np.column_stack([self.paths[steps.argmax(0)], tags])
        possible = paths[best > -np.inf]
        final = int((possible == possible[0]).all(0).cumprod().sum())
        return possible[0, :final].tolist(), replace(self, best=best, paths=paths[:, final:])

    def rest(self) -> list[int]:
        if self.best is None or self.paths is None:
            return []
        return self.paths[(self.best + self.table[:-1, -1]).argmax()].tolist()


@dataclass(frozen=True)
class _Tagged:
    """The text from the end of the last word that was returned."""

    search: _Paths | None
    state: Any = None
    # Where `text` starts in the whole text, and how much of it has been split into `spans`.
    offset: int = 0
    text: str = ""
    split: int = 0
    spans: tuple[Span, ...] = ()
    # The final tags of the first of those words.
    tags: tuple[int, ...] = ()


class TagStream(Stream):
    """`feed` returns the words whose tags have become final, and `finish` the others.

    No entity is divided between two records. Offsets count from the start of the whole text.
    """

    def __init__(self, task: Tagger) -> None:
        require_one_way(task.settings.bidirectional)
        search = None if task.crf is None else _Paths(task.crf.table().numpy(force=True))
        self._task, self._start = task, _Tagged(search)
        self._progress = self._start

    def feed(self, chunk: str) -> Record:
        check_texts([chunk])
        before = self._progress
        match = _UP_TO_SPACE.match(chunk)
        stop = len(before.text) + match.end() if match else before.split
        now = self._read(replace(before, text=before.text + chunk), stop)
        count = len(now.tags)
        if self._task.tags.scheme and (entities := find_entities(self._names(now.tags))):
            _, first, after = entities[-1]
            count = first if after == count else count  # The next word may belong to it.
        record, cut = self._record(now, count), now.spans[count - 1][1] if count else 0
        spans = tuple((start - cut, end - cut) for start, end in now.spans[count:])
        self._progress = replace(
            now,
            offset=now.offset + cut,
            text=now.text[cut:],
            split=stop - cut,
            spans=spans,
            tags=now.tags[count:],
        )
        return record

    def finish(self) -> Record:
        now = self._read(self._progress, len(self._progress.text))
        tags = (*now.tags, *(now.search.rest() if now.search else ()))
        self._progress = self._start
        return self._record(replace(now, tags=tags), len(tags))

    def _read(self, progress: _Tagged, stop: int) -> _Tagged:
        """Split and score the text as far as `stop`."""
        task, fitted, begin = self._task, self._task.vocabularies, progress.split
        spans = [
            (begin + start, begin + end) for start, end in fitted.splitter.split(progress.text[begin:stop])
        ]
        words = SplitText.at(progress.text, spans).words
        state, search, tags = progress.state, progress.search, list(progress.tags)
        for first in range(0, len(words), EVALUATION_WINDOW):
            window = [words[first : first + EVALUATION_WINDOW]]
            batch = EncodedSentences(window, fitted.tokenizer, fitted.characters).collate(
                np.arange(1), Shard()
            )
            with task.evaluating():
                output, state = task.network.encoder.recurrent(
                    task.network.embed(batch.to(task.device)), state
                )
                scores = task.network.output(output).cpu().numpy()
            if search is None:
                tags += scores.argmax(1).tolist()
                continue
            for row in scores:
                final, search = search.extend(row)
                tags += final
        return replace(
            progress,
            search=search,
            state=state,
            split=stop,
            spans=(*progress.spans, *spans),
            tags=tuple(tags),
        )

    def _names(self, tags: tuple[int, ...]) -> list[str]:
        return [self._task.tags.labels.names[tag] for tag in tags]

    def _record(self, progress: _Tagged, count: int) -> Record:
        text = SplitText.at(progress.text, list(progress.spans[:count]))
        record, offset = self._task.record(text, self._names(progress.tags[:count])), progress.offset
        record["offsets"] = [[start + offset, end + offset] for start, end in record["offsets"]]
        for entity in record.get("entities", ()):
            entity.update(start=entity["start"] + offset, end=entity["end"] + offset)
        return record
