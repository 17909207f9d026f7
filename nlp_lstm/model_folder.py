"""A trained model as a self-contained folder. It is data, never code: JSON and safetensors."""

import json
from importlib import import_module
from pathlib import Path

import torch

from nlp_lstm.data.staging import staged_folder
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.saved import (
    CONFIG_FILE,
    FORMAT_VERSION,
    changed_assets,
    load_weights,
    read_config,
    write_weights,
)

# A folder can name only these. Each is imported when it is needed.
_TASKS = {
    "lm": ("nlp_lstm.tasks.lm", "LanguageModel"),
    "sentiment": ("nlp_lstm.tasks.sentiment", "Classifier"),
    "tagging": ("nlp_lstm.tasks.tagging", "Tagger"),
    "seq2seq": ("nlp_lstm.tasks.seq2seq", "Translator"),
    "forecast": ("nlp_lstm.tasks.forecast", "Forecaster"),
    "frames": ("nlp_lstm.tasks.frames", "FrameClassifier"),
    "transcribe": ("nlp_lstm.tasks.transcribe", "Transcriber"),
    "captioning": ("nlp_lstm.tasks.captioning", "Captioner"),
}


def save(model: Task, folder: Path) -> None:
    """Write or replace the model in `folder`. After a failure the previous model is still there."""
    if folder.exists() and not (folder / CONFIG_FILE).is_file() and any(folder.iterdir()):
        raise UserError(f"{folder} holds something other than a model, and will not be replaced.")
    with staged_folder(folder) as staging:
        config = {
            "format_version": FORMAT_VERSION,
            "task": model.name,
            "settings": model.save_assets(staging),
        }
        (staging / CONFIG_FILE).write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")
        write_weights(model, staging)


def load(folder: Path, device: str | torch.device = "cpu") -> Task:
    """The model in `folder`, in evaluation mode."""
    config = read_config(folder)
    if str(config.get("task")) not in _TASKS:
        raise UserError(
            f"{folder / CONFIG_FILE} names the task {config.get('task')!r}, not one of: {', '.join(_TASKS)}."
        )
    module, name = _TASKS[config["task"]]
    task: type[Task] = getattr(import_module(module), name)
    try:
        # Initial weights must not use up the caller's random numbers.
        with torch.random.fork_rng(devices=[]):
            model = task.from_assets(folder, config["settings"])
        load_weights(model, folder)
    except (ArithmeticError, KeyError, TypeError, ValueError) as error:
        # An edit that does no harm, such as a renamed label, is allowed. Only now is one looked for.
        for path in changed_assets(folder):
            if str(path) not in str(error):
                raise UserError(f"{path} is not the file that was saved with this model: {error}") from error
        if str(folder) in str(error) and isinstance(error, UserError):  # It already names a file.
            raise
        raise UserError(f"{folder / CONFIG_FILE} has a missing or impossible setting: {error}") from error
    return model.to(device).eval()
