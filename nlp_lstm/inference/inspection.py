"""`inspect`: a picture of a model reading one text."""

from pathlib import Path

from nlp_lstm import pictures
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.base import Task


def draw_inspection(task: Task, text: str, out: Path) -> None:
    if out.suffix.lower() != ".png":  # This also keeps a slip from overwriting a model's own files.
        raise UserError(f"The picture is a PNG, so its name must end in .png, which {out} does not.")
    with task.evaluating():
        png = pictures.draw(task.inspect(text))
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        out.write_bytes(png)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}.") from error
