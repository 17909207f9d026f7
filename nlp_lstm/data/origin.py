"""The `data` settings that say where each split comes from."""

import logging
import os
from collections.abc import Mapping
from dataclasses import fields
from itertools import product
from pathlib import Path
from typing import Any

from nlp_lstm.data.text_sources import Paths, Preset, path_names
from nlp_lstm.errors import UserError

_log = logging.getLogger(__name__)

SPLITS = ("train", "val", "test")
_NO_SPLIT = "none"


class Origin:
    """A user's training data, from files or the Hub, replaces the preset wholly."""

    def __init__(
        self,
        train: Paths | None,
        val: Paths | None,
        test: Paths | None,
        hub: str | None,
        hub_config: str | None,
        preset: Mapping[str, Any] | None,
    ) -> None:
        if train is not None and hub is not None:
            raise UserError("Give data.train or data.hub, not both.")
        if hub_config is not None and hub is None:
            raise UserError("data.hub_config needs data.hub.")
        if train == _NO_SPLIT or (train is None and hub is None and not preset):
            raise UserError("There is no training text. Set data.train to a file or folder.")
        given = dict(zip(SPLITS, (train, val, test), strict=True))
        for split, paths in given.items():
            if paths == "":  # As a path it would be the whole working folder.
                raise UserError(f"data.{split} is empty. Set it to a file or folder.")
        if hub is not None:
            self.preset = Preset(hub=str(hub), hub_config=None if hub_config is None else str(hub_config))
        elif preset and train is None:
            if foreign := sorted(preset.keys() - {field.name for field in fields(Preset)}):
                raise UserError(f"This data preset is for another task: this one has no {foreign[0]}.")
            self.preset = Preset(**preset)
        else:
            self.preset = Preset()
        # The splits that the run wants, each with its files, or None for whatever the preset has.
        self.paths = {split: paths for split, paths in given.items() if paths != _NO_SPLIT}
        self._warn_of_leaks()

    @property
    def validates(self) -> bool:
        return "val" in self.paths

    def _warn_of_leaks(self) -> None:
        """A folder stands for all its files, so it is easy to train on the test file that lies in it."""
        names = {split: path_names(paths) for split, paths in self.paths.items() if paths is not None}
        for split in ("val", "test"):
            for trained, scored in product(names.get("train", ()), names.get(split, ())):
                if _holds(trained, scored) or _holds(scored, trained):
                    _log.warning(
                        "data.train (%s) and data.%s (%s) share files, so the %s figures will be too good.",
                        *(trained, split, scored, split),
                    )


def _holds(outer: str, inner: str) -> bool:
    # Unlike Path's methods, these raise nothing for a path that is wrong, which is reported later.
    first, second = (os.path.realpath(os.path.expanduser(name)) for name in (outer, inner))  # noqa: PTH111
    return Path(second).is_relative_to(first)
