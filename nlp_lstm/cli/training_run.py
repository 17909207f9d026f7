"""From a composed configuration to a finished run and its closing report."""

import logging
import re
import shlex
import shutil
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

from nlp_lstm.errors import UserError
from nlp_lstm.training.averaging import Averaging
from nlp_lstm.training.console import format_number, headline
from nlp_lstm.training.fit import Outcome, fit
from nlp_lstm.training.health import Diverged
from nlp_lstm.training.loggers import LoggerSettings
from nlp_lstm.training.schedules import EarlyStopping
from nlp_lstm.training.settings import RunSettings, TrainerSettings
from nlp_lstm.training.signals import Interrupted


def run(config: DictConfig, *, speaks: bool) -> int:
    """Returns the exit code. Only one rank `speaks`, of things that all ranks know."""
    for group in ("data", "model", "averaging", "early_stopping", "checkpoint"):
        if not isinstance(config.get(group), DictConfig):
            raise UserError(f"{group} is a group of settings, not one value. --cfg lists its keys.")
    plain: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    del plain["tuned"]  # Its values are now under `optimizer`.
    try:
        with _own_messages_only(logging.INFO if speaks else logging.ERROR), _naming_unknown_keys(plain):
            outcome = fit(_build(config, "data"), plain["model"], run_settings(config), plain)
    except Interrupted as interruption:
        if interruption.saved_in is not None:
            where = shlex.quote(f"run_dir={interruption.saved_in}")
            print(
                f"{interruption} To continue, repeat the command with: {where} resume=true", file=sys.stderr
            )
        return interruption.exit_code
    except Diverged:
        if speaks:
            raise
        return 1
    if outcome is not None:
        _report(outcome)
    return 0


def run_settings(config: DictConfig) -> RunSettings:
    return RunSettings(
        trainer=_build(config, "trainer", _target_=TrainerSettings).with_dev_run_applied(),
        optimizer=_build(config, "optimizer"),
        schedule=_build(config, "schedule"),
        averaging=_build(config, "averaging", _target_=Averaging),
        early_stopping=_build(config, "early_stopping", _target_=EarlyStopping),
        logger=_build(config, "logger", _target_=LoggerSettings),
        checkpoint_minutes=config.checkpoint.every_minutes,
        run_dir=None if config.run_dir is None else Path(config.run_dir),
        seed=config.seed,
        resume=config.resume,
    )


def _build(config: DictConfig, group: str, **target: type) -> Any:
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


def _report(outcome: Outcome) -> None:
    splits: dict[str, dict[str, float]] = {}
    for key, value in outcome.metrics.items():
        split, _, name = key.partition("/")
        splits.setdefault(split, {})[name] = value
    shown = {f"{split}/{name}": value for split in splits for name, value in headline(splits[split])}
    width = max(map(len, shown))
    for name, value in shown.items():
        print(f"{name:<{width}}  {format_number(value)}")
    scored = "test" if "test" in splits else "val"
    if scored in splits and (breakdown := outcome.model.breakdown(splits[scored])) is not None:
        print(f"\nOn the {scored} split:\n{breakdown}")
    if (showcase := outcome.model.showcase()) is not None:
        print(f"\n{showcase}")
    model = str(outcome.folder.model)
    use = ["generate", model, "--prompt", "The"] if hasattr(outcome.model, "generate") else ["predict", model]
    print(f"\nThe model is in {model}. Try:\n  {shlex.join([*_inference_command(), *use])}")


def _inference_command() -> list[str]:
    """How to reach this installation's `nlp-lstm`, whether or not its environment is activated."""
    script = Path(sys.executable).with_name("nlp-lstm")
    if not script.exists():
        return [_shortest(Path(sys.executable)), "-m", "nlp_lstm.cli.main"]
    return [script.name if shutil.which(script.name) == str(script) else _shortest(script)]


def _shortest(program: Path) -> str:
    return str(program.relative_to(Path.cwd()) if Path.cwd() in program.parent.parents else program)
