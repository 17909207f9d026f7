"""Everything that a run writes or shows."""

from collections.abc import Mapping
from typing import Any

from nlp_lstm.training.console import Console
from nlp_lstm.training.plan import Plan, Progress
from nlp_lstm.training.run_folder import RunFolder
from nlp_lstm.training.settings import RunSettings


class Recorder:
    """The first rank's outputs: the run folder, the dashboards and the console."""

    def __init__(
        self, folder: RunFolder, settings: RunSettings, config: dict[str, Any], plan: Plan, progress: Progress
    ) -> None:
        self.folder = folder
        self._plan = plan
        self._progress = progress
        self._loggers = settings.logger.open(folder.path, progress.run_id, progress.step, config)
        folder.save_config(config)
        folder.rewind_history(progress.history_bytes)
        self.console = Console(plan, progress.step, shows_progress=settings.trainer.enable_progress_bar)

    def record(self, scalars: Mapping[str, float]) -> None:
        step = self._progress.step
        scalars = {"epoch": self._plan.epoch_of(step), **scalars}
        self._progress.history_bytes = self.folder.append_history({"step": step, **scalars})
        for logger in self._loggers:
            logger.log(step, scalars)

    def close(self, succeeded: bool) -> None:
        self.console.close()
        for logger in self._loggers:
            logger.close(succeeded)
