"""The tasks, presets, recipes and main settings, as the commands' help shows them."""

import argparse
import shutil
import textwrap
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from nlp_lstm.cli.catalogue import Catalogue
from nlp_lstm.errors import UserError

_GROUPS = ("cell", "tokenizer", "optimizer", "schedule", "logger")
MAIN_SETTINGS = {
    "data.train": "your own file or folder, in place of a preset",
    "data.val": "by default a part of the training data; none trains on everything",
    "data.test": "scored once, with the best model",
    "data.hub": "a Hugging Face data set, in place of files",
    "data.text_column": "of a table, if it has an unusual name",
    "data.label_column": "the same for the labels",
    "data.encoding": "of the files, if it is not UTF-8",
    "data.batch_size": "rows in a batch, over all devices",
    "model.hidden_size": "units in a recurrent layer",
    "model.num_layers": "recurrent layers",
    "model.dropout": "raise it if the validation loss rises",
    "model.init_from": "a trained model's folder to start from",
    "optimizer.lr": "the peak learning rate",
    "trainer.max_epochs": "passes over the data",
    "trainer.devices": "GPUs, or processes on a CPU",
    "run_dir": "the run's folder; by default a new one under runs/",
    "resume": "true continues the run in run_dir, or starts it",
    "seed": "of the initial weights, the data's order and dropout",
}


class OverviewParser(argparse.ArgumentParser):
    """Its help ends with the overview, which is read from `conf` only when help is asked for."""

    def __init__(self, conf: Path | None = None, **settings: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **settings)
        self.conf = conf

    def format_help(self) -> str:
        try:
            return f"{super().format_help()}\n{overview(Catalogue(self.conf))}\n"
        except UserError as error:
            self.exit(1, f"error: {error}\n")


def overview(catalogue: Catalogue) -> str:
    tasks = catalogue.names("task")

    def summaries(group: str) -> list[tuple[str, str]]:
        return [(name, catalogue.entry(group, name).summary) for name in catalogue.names(group)]

    sections = {
        "tasks (task=NAME)": summaries("task"),
        "presets (data=NAME); a task's first is its offline demo": [
            (task, ", ".join(catalogue.presets(task))) for task in tasks
        ],
        "tuned recipes (experiment=NAME)": summaries("experiment"),
        "main settings (KEY=VALUE); nlp-lstm-train task=NAME --cfg lists all": [
            *MAIN_SETTINGS.items(),
            *((group, ", ".join(catalogue.names(group))) for group in _GROUPS),
        ],
    }
    return "\n\n".join(f"{title}:\n{_columns(rows)}" for title, rows in sections.items())


def _columns(rows: Iterable[tuple[str, str]]) -> str:
    width = max(shutil.get_terminal_size().columns - 2, 60)
    return "\n".join(
        textwrap.fill(text or "-", width, initial_indent=f"  {name:<19} ", subsequent_indent=" " * 22)
        for name, text in rows
    )
