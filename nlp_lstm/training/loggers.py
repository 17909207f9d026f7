"""The dashboards. Their libraries are imported only when they are used."""

import html
import importlib.util
import os
import struct
import tempfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Protocol

import yaml

from nlp_lstm.checks import check_choice, check_flag
from nlp_lstm.errors import UserError, missing_extra
from nlp_lstm.tasks.exhibits import Examples


@dataclass(frozen=True)
class Hint:
    """How to reach a dashboard: by an address, or by a Python module's command and its arguments."""

    purpose: str
    address: str = ""
    command: tuple[str, ...] = ()


class Logger(Protocol):
    name: str

    def catch_up(self, history: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """Receive, if it is needed, what the run logged before it was resumed."""

    def log(self, step: int, scalars: Mapping[str, float]) -> None: ...

    def log_examples(self, step: int, examples: Examples) -> None: ...

    def log_picture(self, step: int, file: Path) -> None: ...

    def log_results(self, step: int, metrics: Mapping[str, float]) -> None:
        """The figures of the saved model, which need not be the last ones logged."""

    def close(self, succeeded: bool) -> None: ...

    def hints(self) -> list[Hint]: ...


@dataclass(frozen=True)
class LoggerSettings:
    wandb: bool = False
    tensorboard: bool = False
    plots: bool = True
    mode: Literal["offline", "online"] = "offline"
    project: str = "nlp-lstm"
    entity: str | None = None
    name: str | None = None
    group: str | None = None

    def __post_init__(self) -> None:
        check_choice("logger.mode", self.mode, ("offline", "online"))
        check_flag("logger.plots", self.plots)
        for library in ("wandb", "tensorboard"):
            check_flag(f"logger.{library}", getattr(self, library))
        if self.wandb and importlib.util.find_spec("wandb") is None:
            raise UserError("wandb is not installed. Run `pip install wandb`, or use logger=none.")
        if self.tensorboard and importlib.util.find_spec("tensorboard") is None:
            raise missing_extra("This logger", "tensorboard", "tensorboard")

    def open(self, folder: Path, run_id: str, step: int, config: dict[str, Any]) -> list[Logger]:
        """The loggers of a run that has done `step` steps."""
        loggers: list[Logger] = []
        if self.wandb:
            loggers.append(_Wandb(self, folder, run_id, config))
        if self.tensorboard:
            loggers.append(_TensorBoard(folder / "tensorboard", step, config))
        return loggers


def html_table(examples: Examples) -> str:
    """Markdown leaves a block of HTML alone, so the texts stay text in TensorBoard too."""

    def row(cells: Iterable[str], tag: str) -> str:
        texts = ("<br>".join(html.escape(cell, quote=False).splitlines()) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    body = "".join(row(cells, "td") for cells in examples.rows)
    return f"<table><thead>{row(examples.columns, 'th')}</thead><tbody>{body}</tbody></table>"


def html_page(tables: Iterable[Examples]) -> str:
    style = (
        "body{font:14px sans-serif;background:white}table{border-collapse:collapse}"
        "td,th{border-bottom:1px solid #ddd;padding:4px 8px;text-align:left;vertical-align:top}"
    )
    body = "".join(f"<h3>{table.name.replace('_', ' ')}</h3>{html_table(table)}" for table in tables)
    return f'<!doctype html><meta charset="utf-8"><title>Examples</title><style>{style}</style>{body}\n'


class _Wandb:
    name = "wandb"

    def __init__(self, settings: LoggerSettings, folder: Path, run_id: str, config: dict[str, Any]) -> None:
        os.environ["WANDB_ERROR_REPORTING"] = "false"  # Read on import.
        os.environ["WANDB_DISABLE_WEAVE"] = "true"  # Or it advertises Weave once a Hub client is imported.
        import wandb

        wandb.util.pd_available = False  # Or it imports pandas, to ask whether a picture is a DataFrame.
        self._online = online = settings.mode == "online"
        self._folder = folder / "wandb"
        quiet = wandb.Settings(
            silent=True,
            console="off",
            # Looking at the machine can mean asking a cloud's metadata service.
            x_disable_stats=not online,
            x_disable_machine_info=not online,
            x_disable_meta=not online,
            x_save_requirements=online,
        )
        # A run that is killed before its first checkpoint starts again, and is still the same run.
        id_file = self._folder / "id.txt"  # wandb takes any name that starts with run- for a run.
        if config["resume"] and id_file.exists():
            run_id = id_file.read_text() or run_id
        try:
            if online and not wandb.login(prompt=False):
                raise UserError("logger.mode=online needs a key. Run `wandb login`, or set WANDB_API_KEY.")
            self._folder.mkdir(exist_ok=True)
            id_file.write_text(run_id)
            if not online:
                self._set_aside(run_id)
            self._run = wandb.init(
                dir=folder,
                id=run_id,
                name=str(settings.name or folder.resolve().name),
                project=str(settings.project),
                entity=None if settings.entity is None else str(settings.entity),
                group=None if settings.group is None else str(settings.group),
                config=config,
                mode=settings.mode,
                resume="allow" if online else None,
                reinit="create_new",
                settings=quiet,
            )
        except (wandb.Error, OSError, ValueError) as error:
            raise UserError(f"wandb could not start: {error}\nlogger=none trains without it.") from error
        self._url = self._run.url if online else None
        self._records = self._folder / Path(self._run.dir).parent.name
        # wandb's own step may never go back, as ours does on a resume.
        self._run.define_metric("step", hidden=True)
        self._run.define_metric("*", step_metric="step")

    def _set_aside(self, run_id: str) -> None:
        """An offline run cannot be appended to. So a new one takes its place, and catches up."""
        for earlier in self._folder.glob(f"offline-run-*-{run_id}"):
            (self._folder / "superseded").mkdir(exist_ok=True)
            earlier.rename(Path(tempfile.mkdtemp(dir=self._folder / "superseded"), earlier.name))

    def catch_up(self, history: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        for step, scalars in () if self._online else history:
            self.log(step, scalars)

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        self._run.log({"step": step, **scalars})

    def log_examples(self, step: int, examples: Examples) -> None:
        import wandb

        # Not a wandb.Table, which is staged outside the run folder and so is lost when that is moved.
        page = wandb.Html(html_page([examples]), inject=False, data_is_not_path=True)
        self._run.log({"step": step, f"examples/{examples.name}": page})

    def log_picture(self, step: int, file: Path) -> None:
        import wandb

        self._run.log({"step": step, f"plots/{file.stem}": wandb.Image(str(file))})

    def log_results(self, step: int, metrics: Mapping[str, float]) -> None:
        self._run.summary.update(dict(metrics))

    def close(self, succeeded: bool) -> None:
        self._run.finish(exit_code=0 if succeeded else 1)

    def hints(self) -> list[Hint]:
        if self._online:
            return [Hint("See the run at", address=str(self._url))]
        return [
            Hint("See the curves in the terminal", command=("wandb", "leet", str(self._folder))),
            Hint("Upload the run to your wandb account", command=("wandb", "sync", str(self._records))),
        ]


class _TensorBoard:
    name = "TensorBoard"

    def __init__(self, folder: Path, step: int, config: dict[str, Any]) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._folder, self._config = folder, config
        # The purge hides what a killed run logged after its last checkpoint.
        purge_step = step + 1 if step else 0
        try:
            self._writer = SummaryWriter(str(folder), purge_step=purge_step, flush_secs=10)
        except OSError as error:
            raise UserError(f"Cannot write {folder}: {error.strerror}.") from error
        text = yaml.safe_dump(config, allow_unicode=True, sort_keys=False)
        self._writer.add_text("config", f"<pre>{html.escape(text, quote=False)}</pre>", step)

    def catch_up(self, history: Iterable[tuple[int, Mapping[str, float]]]) -> None:
        """TensorBoard joins all the files in a folder into one run."""

    def log(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def log_examples(self, step: int, examples: Examples) -> None:
        self._writer.add_text(f"examples/{examples.name}", html_table(examples), step)

    def log_picture(self, step: int, file: Path) -> None:
        from tensorboard.compat.proto.summary_pb2 import Summary

        png = file.read_bytes()  # `add_image` would encode it a second time.
        width, height = struct.unpack_from(">II", png, 16)
        image = Summary.Image(width=width, height=height, colorspace=4, encoded_image_string=png)
        summary = Summary(value=[Summary.Value(tag=f"plots/{file.stem}", image=image)])
        self._writer.file_writer.add_summary(summary, step)  # type: ignore[attr-defined]

    def log_results(self, step: int, metrics: Mapping[str, float]) -> None:
        """A row in the HParams tab, which compares runs."""
        settings = {
            f"{group}.{key}": value
            for group in ("data", "model", "optimizer", "schedule")
            for key, value in self._config[group].items()
            if isinstance(value, int | float | str) and key != "_target_"
        }
        results = {f"result/{name}": value for name, value in metrics.items() if name.count("/") == 1}
        self._writer.add_hparams({**settings, "seed": self._config["seed"]}, results, None, ".", step)

    def close(self, succeeded: bool) -> None:
        self._writer.close()

    def hints(self) -> list[Hint]:
        return [Hint("See the run in a browser", command=("tensorboard", "--logdir", str(self._folder)))]
