"""The dashboards. Their libraries are imported only when they are used."""

import importlib.util
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import yaml

from nlp_lstm.checks import check_choice
from nlp_lstm.errors import UserError


class Logger(Protocol):
    def log(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def close(self, succeeded: bool) -> None: ...


@dataclass(frozen=True)
class LoggerSettings:
    wandb: bool = False
    tensorboard: bool = False
    mode: Literal["offline", "online"] = "offline"
    project: str = "nlp-lstm"
    entity: str | None = None
    name: str | None = None

    def __post_init__(self) -> None:
        check_choice("logger.mode", self.mode, ("offline", "online"))
        for library in ("wandb", "tensorboard"):
            if getattr(self, library) and importlib.util.find_spec(library) is None:
                raise UserError(
                    f"{library} is not installed. Run `pip install {library}`, or use logger=none."
                )

    def open(self, folder: Path, run_id: str, step: int, config: dict[str, Any]) -> list[Logger]:
        """The loggers of a run that has done `step` steps."""
        loggers: list[Logger] = []
        if self.wandb:
            loggers.append(_Wandb(self, folder, run_id, config))
        if self.tensorboard:
            loggers.append(_TensorBoard(folder / "tensorboard", step, config))
        return loggers


class _Wandb:
    def __init__(self, settings: LoggerSettings, folder: Path, run_id: str, config: dict[str, Any]) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # Read on import.
        import wandb

        online = settings.mode == "online"
        quiet = wandb.Settings(
            silent=not online,
            console="off",
            # Looking at the machine can mean asking a cloud's metadata service.
            x_disable_stats=not online,
            x_disable_machine_info=not online,
            x_disable_meta=not online,
        )
        try:
            if online and not wandb.login(prompt=False):
                raise UserError("logger.mode=online needs a key. Run `wandb login`, or set WANDB_API_KEY.")
            self._run = wandb.init(
                dir=folder,
                id=run_id,
                name=str(settings.name or folder.resolve().name),
                project=str(settings.project),
                entity=settings.entity,
                config=config,
                mode=settings.mode,
                resume="allow" if online else None,
                reinit="create_new",
                settings=quiet,
            )
        except wandb.Error as error:
            raise UserError(f"wandb could not start: {error}\nlogger=none trains without it.") from error
        # wandb's own step may never go back, as ours does on a resume.
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({"step": step, **scalars})

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)


class _TensorBoard:
    def __init__(self, folder: Path, step: int, config: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        # The purge hides what a killed run logged after its last checkpoint.
        self._writer = SummaryWriter(str(folder), purge_step=step + 1 if step else None)
        self._writer.add_text("config", f"```yaml\n{yaml.safe_dump(config, allow_unicode=True)}```", step)

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def close(self, succeeded: bool) -> None:
        self._writer.close()
