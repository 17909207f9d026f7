"""The records of JSON and JSON Lines files, with their numbers as they are spelt."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from nlp_lstm.data.text_files import read_text, split_lines
from nlp_lstm.errors import UserError

_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)

# The place, for messages, and the record.
Placed = tuple[str, dict[str, Any]]


def read_json_lines(path: Path, encoding: str) -> Iterator[Placed]:
    for number, line in enumerate(split_lines(read_text(path, encoding)), 1):
        if line.strip():
            record = _parsed(line, path, number)
            if not isinstance(record, dict):
                raise UserError(f"{path}, line {number}: each line must be a JSON object, in braces.")
            yield f"{path}, line {number}", record


def read_json(path: Path, encoding: str) -> Iterator[Placed]:
    """A list of records, alone or in an object, an object of columns, or JSON Lines under this name too.

    A record that is a list or a single value has the columns 1, 2, 3, ...
    """
    lines = list(islice(filter(str.strip, split_lines(read_text(path, encoding))), 2))
    if not lines or (len(lines) == 2 and lines[0].startswith("{") and lines[0].rstrip().endswith("}")):
        yield from read_json_lines(path, encoding)
        return
    for number, record in enumerate(_records(_parsed("".join(read_text(path, encoding)), path, 1), path), 1):
        if not isinstance(record, dict):
            values = record if isinstance(record, list) else [record]
            record = {str(column): value for column, value in enumerate(values, 1)}
        yield f"{path}, record {number}", record


def _records(whole: Any, path: Path) -> list[Any]:
    if not isinstance(whole, dict):
        return whole if isinstance(whole, list) else [whole]
    parts = list(whole.values())
    tables = [name for name, part in whole.items() if _is_list_of_objects(part)]
    if len(tables) > 1:
        raise UserError(f"{path} holds several tables: {', '.join(tables)}. Save each as a file of its own.")
    if tables:
        return whole[tables[0]]
    if parts and all(isinstance(part, dict) and part.keys() == parts[0].keys() for part in parts):
        if all(map(str.isdecimal, parts[0])):  # Columns by row number, which pandas writes by default.
            return [{name: part[row] for name, part in whole.items()} for row in parts[0]]
    elif parts and all(isinstance(part, list) and len(part) == len(parts[0]) for part in parts):
        return [dict(zip(whole, row, strict=True)) for row in zip(*parts, strict=True)]
    return [whole]


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict)


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text)
    except json.JSONDecodeError as error:
        place = f"{path}, line {first_line + error.lineno - 1}"
        raise UserError(f"{place}: this is not JSON ({error.msg}, column {error.colno}).") from error
    except RecursionError as error:
        raise UserError(f"{path}, line {first_line}: this JSON is nested too deeply.") from error
