"""The processes of a run: starting them, checking that they train the same thing, and ending them together."""

import logging
import os
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Self

import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.strategies import DDPStrategy

from nlp_lstm.errors import UserError
from nlp_lstm.training.checkpoint import differing_data, flattened
from nlp_lstm.training.health import Diverged
from nlp_lstm.training.lifeline import Lifeline, end_with_parent
from nlp_lstm.training.ranks import Ranks
from nlp_lstm.training.signals import Interrupted, ctrl_c_kills

log = logging.getLogger(__name__)

_PARENT_VARIABLE = "NLP_LSTM_PARENT_PID"
# The ends of the keys that may differ by node: places, and what only the first rank acts on.
_LOCAL_SETTINGS = (
    *("data.train", "data.val", "data.test", "data.hub", ".init_from", ".pretrained_embeddings"),
    *("run_dir", "resume", "trainer.devices", "trainer.enable_progress_bar"),
)


class Job:
    """However its block ends, it leaves behind no rank that this process started."""

    def __init__(self, trainer: Trainer, ranks: Ranks) -> None:
        self._trainer = trainer
        self._ranks = ranks
        self._strategy = trainer.strategy if isinstance(trainer.strategy, DDPStrategy) else None
        self._lifeline: Lifeline | None = None
        self._children: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        if parent := os.environ.pop(_PARENT_VARIABLE, None):
            end_with_parent(int(parent))
        # Ranks that a launcher started connect at once, so that none waits for one whose data is missing.
        # A lone command starts its other ranks only after it has found nothing wrong.
        if self._strategy is not None:
            environment = self._strategy.cluster_environment
            assert environment is not None
            if environment.creates_processes_externally or self._trainer.num_nodes > 1:
                self._connect(self._strategy)
        return self

    def __exit__(self, *exception: object) -> None:
        self._reap(patience=0)
        if self._lifeline is not None:
            self._lifeline.cut()

    def assemble(self, config: Mapping[str, Any], fingerprint: Mapping[str, str]) -> None:
        """Wait until every rank has its data, and refuse to go on if any has other data or settings."""
        if self._strategy is None:
            return
        if self._lifeline is None:
            self._connect(self._strategy)
        with ctrl_c_kills():
            self._ranks.wait_for_all()
        shared = {
            key: value
            for key, value in flattened(config)
            if not key.endswith(_LOCAL_SETTINGS) and not key.startswith("logger.")
        }
        (first_settings, first_data), *others = self._ranks.gather((shared, dict(fingerprint)))
        for rank, (settings, data) in enumerate(others, 1):
            differences = [
                f"{key} is {first_settings.get(key)} on rank 0 and {settings.get(key)} on rank {rank}"
                for key in first_settings | settings
                if first_settings.get(key) != settings.get(key)
            ]
            differences += [f"the {name} differs" for name in differing_data(first_data, data)]
            if differences:
                listed = "".join(f"\n  - {text}" for text in differences)
                raise UserError(
                    f"Ranks 0 and {rank} were not given the same run:{listed}\n"
                    "Give every node the same settings, and its own copy of the same files."
                )

    @contextmanager
    def ending_together(self) -> Iterator[None]:
        try:
            yield
        except (Interrupted, Diverged):  # All ranks raise these at the same point.
            self._disconnect()
            raise
        self._disconnect()

    def _connect(self, strategy: DDPStrategy) -> None:
        environment, launcher = strategy.cluster_environment, strategy.launcher
        assert environment is not None and launcher is not None
        address = f"{environment.main_address}:{environment.main_port}"
        if self._trainer.num_nodes > 1:
            log.info("Waiting for %d nodes to meet at %s.", self._trainer.num_nodes, address)
        os.environ[_PARENT_VARIABLE] = str(os.getpid())
        try:
            with ctrl_c_kills():
                launcher.launch(strategy.setup_environment, trainer=self._trainer)
                self._ranks.connect()
                self._lifeline = Lifeline()
        except dist.DistError as error:
            raise UserError(f"The ranks could not meet at {address}: {str(error).splitlines()[0]}") from error
        finally:
            del os.environ[_PARENT_VARIABLE]
            # Taken from Lightning's watch, which kills this process without a word if one of them fails.
            watched = getattr(launcher, "procs", [])
            self._children = watched.copy()
            watched.clear()

    def _disconnect(self) -> None:
        if self._lifeline is not None:
            # A launcher that sees one rank fail kills the others, so none leaves until all is saved.
            self._ranks.wait_for_all()
            self._lifeline.cut()
            dist.destroy_process_group()
        self._reap(patience=5)

    def _reap(self, patience: float) -> None:
        for child in self._children:
            with suppress(subprocess.TimeoutExpired):
                child.wait(patience)
            child.kill()
            child.wait()
