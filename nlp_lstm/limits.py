"""The largest inputs and settings that are accepted. docs/limits.md explains them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from dataclasses import dataclass
from typing import Any, Self, TypeVar

from nlp_lstm.checks import check_integer
from nlp_lstm.errors import UserError

Encoded = TypeVar("Encoded", bound=Sized)


@dataclass(frozen=True)
class Limit:
    most: int
    unit: str
    advice: str = ""

    def check(self, size: int, subject: str) -> None:
        """`subject` is the file and line, or whatever else has that size."""
        if size > self.most:
            message = f"{subject} has {size:,} {self.unit}, and the limit is {self.most:,}. {self.advice}"
            raise UserError(message.strip())

    def check_each(self, sizes: Iterable[int], places: Iterable[str]) -> None:
        """`places` is not looked at unless a size is too large."""
        sizes = list(sizes)
        if max(sizes, default=0) > self.most:
            for size, place in zip(sizes, places, strict=True):
                self.check(size, place)

    def check_setting(self, name: str, value: Any, minimum: int = 1) -> None:
        check_integer(name, value, minimum)
        if value > self.most:
            raise UserError(f"{name} may be at most {self.most:,} {self.unit}, not {value:,}.")


_SPLIT = "Split it into shorter ones."

TEXT_CHARACTERS = Limit(5_000_000, "characters", _SPLIT)
TEXT_TOKENS = Limit(100_000, "tokens", "Shorten it, or train with data.max_tokens, which cuts long texts.")
TAGGED_WORDS = Limit(100_000, "words in one sentence", f"{_SPLIT} In CoNLL, a blank line ends a sentence.")
SENTENCE_TOKENS = Limit(10_000, "tokens", _SPLIT)
FRAMES = Limit(360_000, "frames", f"{_SPLIT} Audio has 100 frames a second.")
CAPTIONED_STEPS = Limit(10_000, "steps", "Shorten it, or train with a higher data.stack.")
ALIGNMENTS = Limit(25_000_000, "pairs of a step and a token to align", _SPLIT)
FRAMES_IN_A_STEP = Limit(1_000, "frames")
MEL_BANDS = Limit(1_000, "bands")
SERIES_STEPS = Limit(100_000, "steps")

CLASSES = Limit(2_000, "classes")
TAGS = Limit(5_000, "tags")
CRF_TAGS = Limit(1_000, "tags", "That is for a CRF: set model.output=softmax.")

BEAM = Limit(1_000, "hypotheses")
GENERATED_TOKENS = Limit(1_000_000, "tokens")
WINDOW_TOKENS = Limit(100_000, "tokens")
DYNAMIC_WINDOW = Limit(1_000, "tokens")

# A column is no label if it has more values than this, and this share of its rows are alone with theirs.
_FEW_LABELS, _LONELY_SHARE = 20, 0.75


def check_label_column(seen: Iterable[str], limit: Limit, source: str) -> None:
    """`seen` has the label of every training example, or is a `Counter` of them."""
    counts = Counter(seen)
    lonely = [label for label, times in counts.items() if times == 1]
    found = f"There are {len(counts):,} different labels in {source}"
    advice = "That looks like free text or ids. Choose the column of labels with data.label_column."
    if len(counts) > limit.most:
        raise UserError(f"{found}, and the limit is {limit.most:,} {limit.unit}. {advice}")
    if len(counts) > _FEW_LABELS and len(lonely) > _LONELY_SHARE * counts.total():
        raise UserError(f"{found}, and {len(lonely):,} occur only once, such as {lonely[0][:60]!r}. {advice}")


class PlacedText(str):
    """An input to `predict` that knows its file and line."""

    place: str

    @classmethod
    def at(cls, place: str, text: str) -> Self:
        placed = cls(text)
        placed.place = place
        return placed


def placed_lines(lines: Iterable[str], source: object) -> Iterator[str]:
    return (PlacedText.at(f"{source}, line {number}", line) for number, line in enumerate(lines, 1))


def limited(
    encode: Callable[[list[Any]], Sequence[Encoded]],
    limit: Limit | None,
    size: Callable[[Encoded], int] = len,
) -> Callable[[list[Any]], Sequence[Encoded]]:
    """`encode` for the inputs of one call of `predict`, in turn, refusing any that is too long before or after."""
    done = 0

    def checked(inputs: list[Any]) -> Sequence[Encoded]:
        nonlocal done
        first, done = done + 1, done + len(inputs)

        def places() -> Iterator[str]:
            for number, each in enumerate(inputs, first):
                yield getattr(each, "place", None) or f"Input {number}"

        TEXT_CHARACTERS.check_each([len(each) if isinstance(each, str) else 0 for each in inputs], places())
        encoded = encode(inputs)
        if limit is not None:
            limit.check_each(map(size, encoded), places())
        return encoded

    return checked
