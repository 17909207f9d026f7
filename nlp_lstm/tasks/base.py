"""The contract between a task and everything that trains, saves or serves it."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol, Self

import torch
from torch import Tensor, nn

from nlp_lstm.data.batch import Batch, EvaluationBatches, Shard, TrainingBatches
from nlp_lstm.data.text_files import input_lines
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.exhibits import Exhibit, Picture

# Recurrent state carried between batches. Rows are on axis 0 of every tensor.
State = tuple[Tensor, ...]
Record = dict[str, Any]


@dataclass(frozen=True)
class Step:
    """The result of one batch. Everything in it is a sum, so it adds up across batches and ranks."""

    # What is differentiated: the loss summed over this rank's share of the terms, with any penalties.
    objective: Tensor
    # Detached sums for `Task.metrics`. "loss" (without penalties) and "count" are required.
    totals: dict[str, Tensor]
    # Detached state for the next batch, if that one continues this one.
    state: State = field(default=())


class _WithoutTF32:
    """By default cuDNN rounds fp32 to TF32. All threads share the switch, so the last one out restores it."""

    def __init__(self) -> None:
        self._lock, self._inside, self._allowed = threading.Lock(), 0, False

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._allowed, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.backends.cudnn.allow_tf32 = self._allowed


_WITHOUT_TF32 = _WithoutTF32()


class Task(nn.Module, ABC):
    """A model together with its tokenizer or labels, its loss, its metrics and its predictions."""

    # The short name in `conf/task` and in a model folder.
    name: ClassVar[str]
    # The metric that picks the best model, and its better direction.
    selection: tuple[str, Literal["min", "max"]] = ("loss", "min")
    # For `predict` and `evaluate`, unless the user chooses.
    prediction_batch_size: ClassVar[int] = 32
    evaluation_batch_size: ClassVar[int] = 32
    _where: Tensor

    def __init__(self) -> None:
        super().__init__()
        # It moves with the weights, which take longer to find than a short input's layer takes to run.
        self.register_buffer("_where", torch.empty(0), persistent=False)

    @property
    def device(self) -> torch.device:
        return self._where.device

    @property
    def typical_file(self) -> str | None:
        """For a model that does not read lines of text, a file name to show in an example of `predict`."""
        return None

    @contextmanager
    def evaluating(self, inference: bool = False) -> Iterator[None]:
        """No dropout, gradients or mixed precision within the block.

        `inference` is faster, but no gradient can ever be taken through the tensors that the block makes.
        """
        was_training = self.training
        if was_training:  # Changing the mode visits every module, which is slow beside a small batch.
            self.eval()
        try:
            kind = self.device.type
            in_fp32 = (
                torch.autocast(kind, enabled=False) if torch.is_autocast_enabled(kind) else nullcontext()
            )
            without_gradients = torch.inference_mode() if inference else torch.no_grad()
            with _WITHOUT_TF32, without_gradients, in_fp32:
                yield
        finally:
            if was_training:
                self.train()

    @abstractmethod
    def step(self, batch: Batch, state: State) -> Step:
        """Score one batch, in training or evaluation mode, without waiting for the device.

        `state` is empty unless the batch continues the one before.
        """

    @abstractmethod
    def metrics(self, totals: Mapping[str, Tensor]) -> dict[str, float]:
        """Figures from the totals of a whole split.

        Those with a slash in their names, such as `f1/positive`, are details: saved, but not printed.
        """

    def breakdown(self, metrics: Mapping[str, float]) -> str | None:
        """The details among one split's metrics, laid out for a person."""
        return None

    def signatures(self) -> dict[str, str]:
        """For metrics whose value depends on how they were computed, the text to cite with each."""
        return {}

    def with_options(self, **options: Any) -> Self:
        """This model as one call wants it, such as with a wider beam. The model itself never changes."""
        if options:
            name = min(options)
            raise UserError(f"A {self.name} model has no option {name} (--{name.replace('_', '-')}).")
        return self

    @abstractmethod
    def predict(self, inputs: Iterable[Any], batch_size: int) -> Iterator[Record]:
        """One record for every input, in order, in bounded memory."""

    @abstractmethod
    def read_for_evaluation(self, files: Sequence[Path], batch_size: int, encoding: str) -> EvaluationBatches:
        """A user's files as batches, cut exactly as a run cuts its own test split."""

    def read_for_prediction(self, file: Path, encoding: str) -> Iterator[Any]:
        """The inputs in a user's file."""
        return input_lines(file, encoding)

    def use_columns(self, text: str | None, label: str | None) -> None:
        """Choose the columns of the tables that the two methods above read."""
        raise UserError(f"A {self.name} model has no columns to choose.")

    def showcase(self) -> str | None:
        """Something for a person to read at the end of a run, such as a generated sample."""
        return None

    def exhibits(self, batches: Iterable[Batch], split: str) -> list[Exhibit]:
        """Examples and pictures for a run's dashboards, from the batches of a held-out split, if there is one.

        This and `inspect` are called within `evaluating`.
        """
        return []

    def inspect(self, text: str) -> Picture:
        """What the model does as it reads one text."""
        raise UserError(f"A {self.name} model cannot be inspected over a text.")

    @abstractmethod
    def save_assets(self, folder: Path) -> dict[str, Any]:
        """Write the tokenizer and label files, and return the JSON settings that `from_assets` needs."""

    @classmethod
    @abstractmethod
    def from_assets(cls, folder: Path, settings: Mapping[str, Any]) -> Self:
        """The model that `save_assets` described, with weights still to be loaded."""


class TaskData(Protocol):
    """A task's data for one run. Constructing it only checks arguments."""

    def prepare(self) -> None:
        """Read and check the files, fit the tokenizer, fill the cache. Many processes may do so at once."""

    def build_model(self, **settings: Any) -> Task:
        """An untrained model from the `model` settings, sized by the fitted tokenizer and labels."""

    def fingerprint(self) -> dict[str, str]:
        """Named digests of the prepared data and tokenizer, by which a resume notices a change."""

    def training_batches(self, shard: Shard, seed: int) -> TrainingBatches: ...

    def evaluation_batches(self, split: Literal["val", "test"], shard: Shard) -> EvaluationBatches | None:
        """None where the run has no such split."""
