"""A trained model, as `nlp_lstm.load` returns it."""

import os
from collections.abc import Iterable, Iterator
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from nlp_lstm import model_folder
from nlp_lstm.checks import check_flag, check_integer
from nlp_lstm.data.text_files import DEFAULT_ENCODING, typed_path
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.errors import UserError, missing_extra
from nlp_lstm.tasks.base import Record, Task
from nlp_lstm.tasks.evaluation import sum_totals

if TYPE_CHECKING:
    from nlp_lstm.inference.streaming import Stream

_STREAMS = {
    "lm": ("nlp_lstm.inference.streaming", "LanguageStream"),
    "sentiment": ("nlp_lstm.inference.streaming", "ClassifierStream"),
    "tagging": ("nlp_lstm.inference.tag_stream", "TagStream"),
}


class Model:
    """The methods give the same results as the commands of the same names. Threads may share a model.

    `options` are the commands' flags for one task, such as `beam_size=10`. They hold for one call, and None
    keeps the model's default.
    """

    def __init__(self, folder: str | Path, device: str | torch.device = "cpu") -> None:
        # The underlying `torch.nn.Module`.
        self.task: Task = model_folder.load(Path(folder).expanduser(), _usable_device(device))

    def predict(
        self, inputs: Iterable[Any], *, batch_size: int | None = None, **options: Any
    ) -> list[Record]:
        """One record for every input, in order."""
        return list(self.predict_lazily(inputs, batch_size=batch_size, **options))

    def predict_lazily(
        self, inputs: Iterable[Any], *, batch_size: int | None = None, **options: Any
    ) -> Iterator[Record]:
        """`predict` in bounded memory, for any number of inputs."""
        batch_size = self.task.prediction_batch_size if batch_size is None else batch_size
        check_integer("The batch size", batch_size)
        if isinstance(inputs, Path):
            raise UserError("predict takes a list of inputs. For a file, write predict(read_inputs(file)).")
        if isinstance(inputs, str):
            raise UserError("predict takes a list of inputs. For a single text, write predict([text]).")
        return self._task_with(options).predict(inputs, batch_size)

    def read_inputs(
        self, file: str | Path, *, encoding: str = DEFAULT_ENCODING, **options: Any
    ) -> Iterator[Any]:
        """What the `predict` command finds in a file: its lines or a table's texts."""
        return self._task_with(options).read_for_prediction(typed_path(file), encoding)

    def use_columns(self, text_column: str | None = None, label_column: str | None = None) -> None:
        """Choose the columns for `read_inputs` and `evaluate`, where they differ from those of training."""
        self.task.use_columns(text_column, label_column)

    def generate(
        self,
        prompt: str = "",
        *,
        max_tokens: int = 200,
        temperature: float = 0.8,
        top_k: int = 0,
        top_p: float = 1.0,
        seed: int | None = None,
    ) -> str:
        """The prompt as it was typed, followed by `max_tokens` tokens of new text."""
        generate = getattr(self.task, "generate", None)
        if generate is None:
            raise UserError(
                f"Only a language model generates text. This is a {self.task.name} model: use predict."
            )
        return generate(prompt, max_tokens, Sampling(temperature, top_k, top_p, seed))

    def evaluate(
        self,
        *files: str | Path,
        batch_size: int | None = None,
        encoding: str = DEFAULT_ENCODING,
        **options: Any,
    ) -> dict[str, float]:
        """The metrics that a run reports when these files are its test split.

        For a one-way language model, `cache=True` and `dynamic=True` add those of adapting to the text.
        """
        batch_size = self.task.evaluation_batch_size if batch_size is None else batch_size
        check_integer("The batch size", batch_size)
        if not files or not all(isinstance(file, str | os.PathLike) for file in files):
            raise UserError("evaluate takes one or more paths. For a list of them, write evaluate(*paths).")
        adapting = {key: options.pop(key) for key in list(options) if key.startswith(("cache", "dynamic"))}
        task, paths = self._task_with(options), [Path(file) for file in files]
        if any(value is not None and value is not False for value in adapting.values()):
            from nlp_lstm.tasks.lm_adaptation import Adaptation, evaluate_adapting

            adaptation = Adaptation.from_options(**_given(adapting))
            return evaluate_adapting(task, paths, batch_size, encoding, adaptation)
        return task.metrics(sum_totals(task, task.read_for_evaluation(paths, batch_size, encoding)))

    def inspect(self, text: str, out: str | Path) -> None:
        """Draw the gates and the state, or the attention, over a text, into the PNG file `out`."""
        from nlp_lstm.inference.inspection import draw_inspection  # matplotlib is slow to import.

        draw_inspection(self.task, text, Path(out).expanduser())

    def stream(self) -> "Stream":
        """A reader of one text that arrives in chunks, for a model that reads in one direction."""
        if self.task.name not in _STREAMS:
            raise UserError(
                f"A {self.task.name} model cannot stream, as it needs a whole input. Use predict."
            )
        module, name = _STREAMS[self.task.name]
        return getattr(import_module(module), name)(self.task)

    def export(self, out: str | Path, *, int8: bool = False) -> dict[str, Any]:
        """Write ONNX files that have been checked against this model into the folder `out`, and describe them."""
        check_flag("int8", int8)
        try:
            from nlp_lstm.inference.export.folder import export
        except ModuleNotFoundError as error:
            raise missing_extra("Exporting", error.name, "export") from error
        return export(self.task, Path(out).expanduser(), int8)

    @property
    def signatures(self) -> dict[str, str]:
        """What to cite with a metric of `evaluate`: sacreBLEU's signatures, for a translator."""
        return self.task.signatures()

    def _task_with(self, options: dict[str, Any]) -> Task:
        return self.task.with_options(**_given(options))


def _given(options: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


def _usable_device(name: str | torch.device) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    usable = ["cpu"]
    if accelerator is not None:
        usable += [
            accelerator.type,
            *(f"{accelerator.type}:{i}" for i in range(torch.accelerator.device_count())),
        ]
    if str(name) not in usable:
        raise UserError(f"The device {str(name)!r} is not available. Choose from: {', '.join(usable)}.")
    return torch.device(name)
