"""Which task a command means, and whether its preset and recipe belong to that task."""

from collections.abc import Mapping

from nlp_lstm.cli.catalogue import Catalogue
from nlp_lstm.errors import UserError

_PLAIN_TEXT = (".txt", ".txt.gz")


def implied_task(typed: Mapping[str, str], catalogue: Catalogue) -> str | None:
    """The task of the preset, if only that names one. `typed` holds the arguments, in Hydra's grammar."""
    if any(typed[key] not in catalogue.names(key) for key in typed.keys() & {"task", "data", "experiment"}):
        return None  # Hydra's error gets a suggestion.
    recipe = catalogue.entry("experiment", typed.get("experiment")).choices
    task, preset = typed.get("task", recipe.get("task")), typed.get("data", recipe.get("data"))
    suits = catalogue.entry("data", preset).suits
    if task is None:
        if not suits:
            _check_plain_text(typed, catalogue)
        return next(iter(suits), None)
    if recipe.get("task", task) != task:
        raise UserError(
            f"experiment={typed['experiment']} is a recipe for task={recipe['task']}, not {task}."
        )
    if suits and task not in suits:
        raise UserError(
            f"data={preset} is a preset for task={suits[0]}. For task={task}, give your own files as "
            f"data.train, or choose from: {', '.join(catalogue.presets(task))}."
        )
    return None


def _check_plain_text(typed: Mapping[str, str], catalogue: Catalogue) -> None:
    """A language model trains on anything, so it would hide that the task was forgotten."""
    if catalogue.default("task") != "lm":
        return
    for key in ("data.train", "data.hub"):
        if typed.get(key, "null") != "null" and not typed[key].strip("'\"").lower().endswith(_PLAIN_TEXT):
            raise UserError(
                f"Say what to learn from {key}: add task=NAME, with one of {', '.join(catalogue.names('task'))}. "
                "--help describes them."
            )
