"""A survey's further header rows above labelled texts, where no columns of numbers or dates give them away."""

import re
from collections.abc import Sequence

from nlp_lstm.data.column_samples import QUESTION_MARKS, ColumnSample, has_words
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import is_missing, is_number
from nlp_lstm.data.table_layout import MOST_SUBHEADERS, ROWS_LOOKED_AT, name_key

# What SurveyMonkey and Qualtrics write under a question.
_EXPORTED = re.compile(r'Open-Ended Response$|\{"ImportId":')
_WORDS_OF_A_PROMPT = 4
# Among so few questions, one more is a sign.
_RARE = 0.1


def count_heading_rows(texts: Sequence[str], labels: Sequence[str], columns: tuple[str, str]) -> int:
    """How many of the first rows belong to the header. `columns` are the names of the texts and the labels.

    A label that no other row has is not enough, as a class may be rare. The row must also read like a heading.
    """
    for count in range(min(MOST_SUBHEADERS, len(labels)), 0, -1):
        text, label = texts[count - 1].strip(), labels[count - 1]
        if _reads_like_heading(text, label, texts[count:], labels[count:], columns):
            classes = set(map(label_key, set(labels[count:])))
            are_classes = ColumnSample(labels[count : count + ROWS_LOOKED_AT]).repeats
            if are_classes and classes.isdisjoint(map(label_key, labels[:count])):
                return count
    return 0


def _reads_like_heading(
    text: str, label: str, texts: Sequence[str], labels: Sequence[str], columns: tuple[str, str]
) -> bool:
    """`texts` and `labels` are those below."""
    if _EXPORTED.match(text) or all(map(_echoes, (text, label), columns)):
        return True
    if _asks(label):
        return not any(map(_asks, set(labels)))
    if is_number(label) or is_missing(label):
        return False
    is_long = has_words(label, _WORDS_OF_A_PROMPT)
    stands_out = _asks(text) and sum(map(_asks, texts[:ROWS_LOOKED_AT])) <= _RARE * len(
        texts[:ROWS_LOOKED_AT]
    )
    if not (is_long or stands_out):
        return False
    if all(map(is_number, set(labels))):
        return True
    return is_long and stands_out and not any(has_words(each, _WORDS_OF_A_PROMPT) for each in set(labels))


def _asks(cell: str) -> bool:
    """A bare question mark is a missing value."""
    return cell.rstrip().endswith((*QUESTION_MARKS, ":")) and any(map(str.isalpha, cell))


def _echoes(cell: str, column: str) -> bool:
    """As `Q2. Your mood` does under `Q2`."""
    return name_key(column) in map(name_key, [cell, *re.findall(r"\w+", cell)])
