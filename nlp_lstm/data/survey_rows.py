"""A survey's further header rows above labelled texts, where no columns of numbers or dates give them away."""

import re
from collections.abc import Sequence

from nlp_lstm.data.column_samples import QUESTION_MARKS, ColumnSample, has_words
from nlp_lstm.data.labels import label_key
from nlp_lstm.data.number_spellings import is_number
from nlp_lstm.data.table_layout import MOST_SUBHEADERS, ROWS_LOOKED_AT

# What SurveyMonkey and Qualtrics write as the last row of a header.
_EXPORTED = re.compile(r'Open-Ended Response$|\{"ImportId":')
_WORDS_OF_A_PROMPT = 4


def count_heading_rows(texts: Sequence[str], labels: Sequence[str], columns: tuple[str, str]) -> int:
    """How many of the first rows belong to the header. `columns` are the names of the texts and the labels.

    A label that no other row has is not enough, as a class may be rare. To lose an example is worse than to
    read a question, so a row that could be either stays.
    """
    for count in range(min(MOST_SUBHEADERS, len(labels)), 0, -1):
        top, below = zip(texts[:count], labels, strict=False), labels[count:]
        if (
            (
                _EXPORTED.match(texts[count - 1].strip())
                or all(_is_heading(*row, below, columns) for row in top)
            )
            and ColumnSample(below[:ROWS_LOOKED_AT]).repeats
            and set(map(label_key, set(below))).isdisjoint(map(label_key, labels[:count]))
        ):
            return count
    return 0


def _is_heading(text: str, label: str, below: Sequence[str], columns: tuple[str, str]) -> bool:
    """`below` has the labels of the later rows."""
    if all(map(_echoes, (text, label), columns)):
        return not any(_echoes(each, columns[1]) for each in set(below))
    if not has_words(label, _WORDS_OF_A_PROMPT):
        return False
    if _asks(label):
        return not any(_asks(each) or has_words(each, _WORDS_OF_A_PROMPT) for each in set(below))
    return _asks(text) and all(map(is_number, set(below)))


def _asks(cell: str) -> bool:
    """A bare question mark is a missing value."""
    return cell.rstrip().endswith((*QUESTION_MARKS, ":")) and any(map(str.isalpha, cell))


def _echoes(cell: str, column: str) -> bool:
    """As `Q2. Your mood` does under `Q2`."""
    return bool(re.match(rf"{re.escape(column)}(?:$|[.:)] | - )", cell.strip(), re.IGNORECASE))
