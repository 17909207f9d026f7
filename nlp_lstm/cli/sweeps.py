"""Hydra's syntax for a setting with several values, which a grid and a search share."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Transformer
from hydra.errors import HydraException

from nlp_lstm.cli.overrides import PATH_KEYS, configuration, quoted, split_paths
from nlp_lstm.errors import UserError


@dataclass(frozen=True)
class Interval:
    """Of whole numbers if its ends are."""

    low: float
    high: float
    log: bool


# The values that a setting takes in turn, as they would be typed.
Values = list[str] | Interval


def split_sweeps(arguments: Sequence[str], conf: Path | None) -> tuple[list[str], dict[str, Values]]:
    """The arguments that have one value, and the values of those that have several."""
    fixed: list[str] = []
    swept: dict[str, Values] = {}
    with configuration(conf):
        parser = OverridesParser.create(GlobalHydra.instance().config_loader())
        for argument in arguments:
            key = argument.partition("=")[0].lstrip("+")
            swept.pop(key, None)  # The last one wins.
            if (values := _values(key, argument, parser)) is None:
                fixed.append(argument)
            elif not values:
                raise UserError(f"{argument} gives no values.")
            else:
                swept[key] = values
    return fixed, swept


def _values(key: str, argument: str, parser: OverridesParser) -> Values | None:
    typed = argument.partition("=")[2]
    if key in PATH_KEYS:
        paths = [typed] if key == "run_dir" or os.path.lexists(typed) else split_paths(typed)
        return list(dict.fromkeys(paths)) if len(paths) > 1 else None
    try:
        (override,) = parser.parse_overrides([quoted(argument)])
        if not override.is_sweep_override():
            return None
        if not isinstance(sweep := override.value(), IntervalSweep):
            return list(dict.fromkeys(map(str, override.sweep_iterator(Transformer.str))))
    except HydraException as error:
        raise UserError(f"{argument} cannot be read: {str(error).splitlines()[0]}") from error
    assert sweep.start is not None and sweep.end is not None
    if sweep.start > sweep.end or ("log" in sweep.tags and sweep.start <= 0):
        raise UserError(f"{argument} must run upwards, and on a log scale from above 0.")
    return Interval(sweep.start, sweep.end, "log" in sweep.tags)
