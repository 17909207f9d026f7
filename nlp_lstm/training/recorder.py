"""Everything that a run writes or shows."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import methodcaller
from pathlib import Path
from typing import Any

import psutil
import torch

from nlp_lstm.tasks.exhibits import Examples, Exhibit, Picture
from nlp_lstm.training.console import Console, headline
from nlp_lstm.training.loggers import Logger, html_page
from nlp_lstm.training.plan import Plan, Progress
from nlp_lstm.training.run_folder import RunFolder, write_atomically
from nlp_lstm.training.settings import RunSettings


class Recorder:
    """The first rank's outputs: the run folder, the dashboards and the console."""

    def __init__(
        self, folder: RunFolder, settings: RunSettings, config: dict[str, Any], plan: Plan, progress: Progress
    ) -> None:
        self.folder = folder
        self._plan = plan
        self._progress = progress
        self.loggers = settings.logger.open(folder.path, progress.run_id, progress.step, config)
        folder.save_config(config)
        folder.rewind_history(progress.history_bytes)
        self.console = Console(plan, progress.step, shows_progress=settings.trainer.enable_progress_bar)
        self._tell_loggers(lambda logger: logger.catch_up(map(_for_dashboards, self._history())))

    def record(self, scalars: Mapping[str, float]) -> None:
        step = self._progress.step
        record = {"step": step, "epoch": self._plan.epoch_of(step), **scalars}
        self._progress.history_bytes = self.folder.append_history(record)
        self._tell_loggers(methodcaller("log", *_for_dashboards(record)))

    def record_memory(self, device: torch.device) -> None:
        """For the dashboards only, so that the history of a repeated run differs in nothing but timings."""
        if self.loggers:
            memory = {"memory/process_mib": psutil.Process().memory_info().rss / 2**20}
            if device.type == "cuda":
                memory["memory/gpu_peak_mib"] = torch.cuda.max_memory_allocated(device) / 2**20
            self._tell_loggers(methodcaller("log", self._progress.step, memory))

    def record_results(self, metrics: Mapping[str, float]) -> None:
        self.folder.save_metrics(metrics)
        results = {_dashboard_name(name): value for name, value in metrics.items()}
        self._tell_loggers(methodcaller("log_results", self._progress.step, results))

    def record_examples(self, exhibits: Sequence[Exhibit]) -> None:
        if tables := [each for each in exhibits if isinstance(each, Examples)]:
            for table in tables:
                self._tell_loggers(methodcaller("log_examples", self._progress.step, table))
            _write(self.folder.path / "examples.html", html_page(tables).encode())

    def record_pictures(self, exhibits: Sequence[Exhibit], selection: str) -> None:
        """The learning curves, of the loss and of the `selection` metric, and the task's own pictures."""
        from nlp_lstm import pictures

        with self.optional("the learning curves"):
            scored = [name for name, _ in headline(self._progress.best_metrics)]
            metrics = list(dict.fromkeys(["loss", selection, *scored]))[: 2 if scored else 1]
            curves = pictures.draw_curves(list(self._history()), metrics, self._progress.best_step)
            self._save_picture("learning_curves", curves)
        for each in exhibits:
            if isinstance(each, Picture):
                with self.optional(f"{each.name}.png"):
                    self._save_picture(each.name, pictures.draw(each))

    @contextmanager
    def optional(self, what: str) -> Iterator[None]:
        """For work that only shows the run, whose failure must not cost the run itself."""
        try:
            yield
        except Exception as error:
            self.console.say(f"warning: going on without {what}: {str(error) or type(error).__name__}")

    def close(self, succeeded: bool) -> None:
        self.console.close()
        self._tell_loggers(methodcaller("close", succeeded))

    def _save_picture(self, name: str, png: bytes) -> None:
        file = self.folder.path / "plots" / f"{name}.png"
        _write(file, png)
        self._tell_loggers(methodcaller("log_picture", self._progress.step, file))

    def _tell_loggers(self, tell: Callable[[Logger], None]) -> None:
        """One that fails is told nothing more."""
        working = []
        for logger in self.loggers:
            with self.optional(logger.name):
                tell(logger)
                working.append(logger)
        self.loggers = working

    def _history(self) -> Iterator[dict[str, Any]]:
        with self.folder.history.open("rb") as file:
            yield from map(json.loads, file)


def _for_dashboards(record: Mapping[str, Any]) -> tuple[int, dict[str, float]]:
    return record["step"], {_dashboard_name(name): value for name, value in record.items() if name != "step"}


def _dashboard_name(name: str) -> str:
    """Details such as `val/f1/positive` can be hundreds, so they get their own section, which sorts last."""
    return f"zoom/{name}" if name.count("/") > 1 else name


def _write(path: Path, content: bytes) -> None:
    write_atomically(path, lambda file: file.write(content))
