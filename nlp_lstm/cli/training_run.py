"""From a composed configuration to a finished run."""

import logging
import re
import shlex
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from lightning_fabric.utilities.warnings import PossibleUserWarning
from omegaconf import DictConfig, OmegaConf

from nlp_lstm.cli.report import report
from nlp_lstm.errors import UserError
from nlp_lstm.training.averaging import Averaging
from nlp_lstm.training.fit import Outcome, fit
from nlp_lstm.training.health import Diverged
from nlp_lstm.training.loggers import LoggerSettings
from nlp_lstm.training.schedules import EarlyStopping
from nlp_lstm.training.settings import RunSettings, TrainerSettings
from nlp_lstm.training.signals import Interrupted
from nlp_lstm.training.supervisor import Judge


def run(config: DictConfig, *, speaks: bool) -> int:
    """Returns the exit code. Only one rank `speaks`, of things that all ranks know."""
    try:
        outcome = train(config, speaks=speaks)
    except Interrupted as interruption:
        if interruption.saved_in is not None:
            print(how_to_resume(interruption, interruption.saved_in, config), file=sys.stderr)
        return interruption.exit_code
    except Diverged:
        if speaks:
            raise
        return 1
    if outcome is not None:
        report(outcome)
    return 0


def train(config: DictConfig, *, speaks: bool = True, is_hopeless: Judge | None = None) -> Outcome | None:
    settings = plain(config)
    with _own_messages_only(logging.INFO if speaks else logging.ERROR), _naming_unknown_keys(settings):
        return fit(build(config, "data"), settings["model"], run_settings(config), settings, is_hopeless)


def how_to_resume(interruption: Interrupted, folder: Path, config: DictConfig) -> str:
    if config.resume:
        return f"{interruption} To continue, repeat the command as it is: it has resume=true."
    settings = shlex.join([f"run_dir={folder}", "resume=true"])
    return f"{interruption} To continue, repeat the command with: {settings}"


def grouping(config: DictConfig, folder: Path) -> list[str]:
    """The argument that keeps the runs of a grid or a search together in wandb, unless the user has chosen."""
    if config.logger.get("group", "") is not None:
        return []
    return [f"logger.group={re.sub(r'[^A-Za-z0-9_.-]', '-', folder.resolve().name)!r}"]


def plain(config: DictConfig) -> dict[str, Any]:
    """The resolved settings, as they are logged."""
    for group in ("data", "model", "averaging", "early_stopping", "checkpoint"):
        if not isinstance(config.get(group), DictConfig):
            raise UserError(f"{group} is a group of settings, not one value. --cfg lists its keys.")
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    del settings["tuned"]  # Its values are now under `optimizer`.
    return settings


def run_settings(config: DictConfig) -> RunSettings:
    return RunSettings(
        trainer=build(config, "trainer", _target_=TrainerSettings).with_dev_run_applied(),
        optimizer=build(config, "optimizer"),
        schedule=build(config, "schedule"),
        averaging=build(config, "averaging", _target_=Averaging),
        early_stopping=build(config, "early_stopping", _target_=EarlyStopping),
        logger=build(config, "logger", _target_=LoggerSettings),
        checkpoint_minutes=config.checkpoint.every_minutes,
        run_dir=None if config.run_dir is None else Path(config.run_dir),
        seed=config.seed,
        resume=config.resume,
    )


def build(config: DictConfig, group: str, **target: type) -> Any:
    try:
        return instantiate(config[group], _convert_="all", **target)
    except InstantiationException as error:
        raise error.__cause__ or error from None


@contextmanager
def _naming_unknown_keys(config: dict[str, Any]) -> Iterator[None]:
    """Hydra checks the keys on the command line, but not those in a user's own YAML file."""
    try:
        yield
    except TypeError as error:
        unexpected = re.search(r"unexpected keyword argument '(\w+)'", str(error))
        for group, settings in config.items():
            if unexpected and isinstance(settings, dict) and unexpected[1] in settings:
                raise UserError(f"There is no setting {group}.{unexpected[1]}.") from error
        raise


@contextmanager
def _own_messages_only(level: int) -> Iterator[None]:
    logger = logging.getLogger("nlp_lstm")
    handler = logging.StreamHandler(sys.stderr)
    logger.setLevel(level)
    logger.addHandler(handler)
    try:
        with warnings.catch_warnings():
            # Advice and deprecations that concern Lightning's own code, which a user cannot act on.
            warnings.filterwarnings("ignore", category=PossibleUserWarning)
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        logger.removeHandler(handler)
