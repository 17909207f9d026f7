"""The `data` settings that say where each split comes from."""

from collections.abc import Mapping
from typing import Any

from nlp_lstm.data.text_sources import Paths, Preset
from nlp_lstm.errors import UserError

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
        else:
            self.preset = Preset(**preset) if preset and train is None else Preset()
        # The splits that the run wants, each with its files, or None for whatever the preset has.
        self.paths = {split: paths for split, paths in given.items() if paths != _NO_SPLIT}

    @property
    def validates(self) -> bool:
        return "val" in self.paths
