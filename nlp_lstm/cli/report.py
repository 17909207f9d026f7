"""What is printed at the end of a run: its figures, a sample, and the commands to type next."""

import shlex
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from nlp_lstm.training.console import format_number, format_table, harmless, headline
from nlp_lstm.training.fit import Outcome


def report(outcome: Outcome) -> None:
    splits = by_split(outcome.metrics)
    shown = [(f"{split}/{name}", value) for split in splits for name, value in headline(splits[split])]
    parts = [format_table([(name, format_number(value)) for name, value in shown])]
    scored = "test" if "test" in splits else "val"
    if scored in splits and (breakdown := outcome.model.breakdown(splits[scored])) is not None:
        parts.append(f"On the {scored} split:\n{breakdown}")
    if (showcase := outcome.model.showcase()) is not None:
        parts.append(f"A sample:\n{showcase}")

    path, model = outcome.folder.path, str(outcome.folder.model)
    advice = [
        f"{what} are in {path / name}"
        for what, name in (("Pictures", "plots"), ("Examples", "examples.html"))
        if (path / name).exists()
    ]
    for hint in outcome.hints:
        action = command_line(*hint.command) if hint.command else hint.address
        advice.append(f"{hint.purpose}:\n  {action}")
    if hasattr(outcome.model, "generate"):
        invitation, use = "Try", ["generate", model, "--prompt", "The"]
    elif (file := outcome.model.typical_file) is None:
        invitation, use = "Try it on lines that you type, or add a file", ["predict", model]
    else:
        invitation, use = "Try it on a file of yours, as in", ["predict", model, file]
    advice.append(f"The model is in {model}. {invitation}:\n  {command_line('nlp-lstm', *use)}")
    print(harmless("\n\n".join([*parts, "\n".join(advice)])))


def by_split(metrics: Mapping[str, float]) -> dict[str, dict[str, float]]:
    splits: dict[str, dict[str, float]] = {}
    for key, value in metrics.items():
        split, _, name = key.partition("/")
        splits.setdefault(split, {})[name] = value
    return splits


_MODULES = {
    "nlp-lstm": "nlp_lstm.cli.main",
    "nlp-lstm-train": "nlp_lstm.cli.train",
    "tensorboard": "tensorboard.main",
    "wandb": "wandb",
}


def command_line(script: str, *arguments: str) -> str:
    """A command of this installation that works whether or not its environment is activated."""
    path = Path(sys.executable).with_name(script)
    if path.exists():
        return shlex.join([program_name(path), *arguments])
    return shlex.join([program_name(Path(sys.executable)), "-m", _MODULES[script], *arguments])


def training_command(conf: Path | None, *settings: str) -> str:
    if conf is None:
        return command_line("nlp-lstm-train", *settings)
    if conf.name == "conf" and (script := conf.with_name("train.py")).is_file():  # A checkout.
        name = script.name if script.parent == Path.cwd() else str(script)
        return shlex.join([program_name(Path(sys.executable)), name, *settings])
    return command_line("nlp-lstm-train", "--config-dir", str(conf), *settings)


def program_name(program: Path) -> str:
    if shutil.which(program.name) == str(program):
        return program.name
    return str(program.relative_to(Path.cwd()) if Path.cwd() in program.parent.parents else program)
