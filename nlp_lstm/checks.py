"""Checks of single settings, each with a message that names the setting and what it may be."""

import math
from collections.abc import Collection
from dataclasses import fields
from typing import Any

from nlp_lstm.errors import UserError


def check_integer(name: str, value: object, minimum: int = 1) -> None:
    if isinstance(value, bool) or not isinstance(value, int) or value < minimum:
        raise UserError(f"{name} must be a whole number, {minimum} or more, not {value!r}.")


def check_number(name: str, value: object, below: float = math.inf) -> None:
    """Require `0 <= value < below`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value < below:
        upper = "" if below == math.inf else f" and below {below}"
        raise UserError(f"{name} must be a number, 0 or more{upper}, not {value!r}.")


def check_positive(name: str, value: object) -> None:
    check_number(name, value)
    if value == 0:
        raise UserError(f"{name} must be above 0.")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise UserError(f"{name} must be true or false, not {value!r}.")


def check_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise UserError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def check_fields(group: str, settings: Any) -> None:
    """Check a dataclass's whole numbers, flags and rates by their annotations."""
    for field in fields(settings):
        key, value = f"{group}.{field.name}", getattr(settings, field.name)
        if field.type is int:
            check_integer(key, value)
        elif field.type is bool:
            check_flag(key, value)
        elif field.type is float or (field.type == float | None and value is not None):
            check_number(key, value, below=1 if field.name.endswith(("dropout", "smoothing")) else math.inf)
