"""Lightning's Trainer, set up for the devices and for however the processes were started."""

import logging
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
import torch.distributed as dist
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.strategies import DDPStrategy

from nlp_lstm.checks import check_integer
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.saved import own_weights
from nlp_lstm.training.health import Diverged
from nlp_lstm.training.settings import TrainerSettings
from nlp_lstm.training.signals import Interrupted


class _UnwrappedDDP(DDPStrategy):
    """Starts and connects the ranks, and leaves the sum of the gradients to `TrainingStep`."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in own_weights(self.model).values():
            dist.broadcast(tensor, 0)


def build_trainer(settings: TrainerSettings) -> Trainer:
    """A Trainer that only runs steps. Precision, limits, validation, logging and checkpoints are ours."""
    for library in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # Their reports were asked for.
    accelerator = _accelerator(settings)
    devices, num_nodes = _devices_and_nodes(settings, accelerator)
    is_single = num_nodes == 1 and (devices == 1 or (isinstance(devices, list) and len(devices) == 1))
    try:
        trainer = Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=num_nodes,
            strategy="auto" if is_single else _UnwrappedDDP(),
            max_epochs=1,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            use_distributed_sampler=False,
            deterministic=settings.deterministic,  # type: ignore[arg-type]
            benchmark=settings.benchmark,
            detect_anomaly=settings.detect_anomaly,
            profiler=settings.profiler,
        )
        if isinstance(trainer.strategy, DDPStrategy) and trainer.strategy.cluster_environment is not None:
            trainer.strategy.cluster_environment.validate_settings(trainer.num_devices, num_nodes)
    except (MisconfigurationException, ValueError) as error:
        raise UserError(f"These trainer settings cannot be used: {error}") from error
    # Lightning's SIGTERM handler starts a collective from inside the handler, which deadlocks ranks that are
    # out of step, and its check for that signal waits for the GPU on every step. `StopSignals` replaces both.
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]
    return trainer


def _accelerator(settings: TrainerSettings) -> str:
    if settings.accelerator == "cpu" or (settings.accelerator == "auto" and not torch.cuda.is_available()):
        return "cpu"
    if not torch.cuda.is_available():
        raise UserError(f"trainer.accelerator={settings.accelerator}, but PyTorch finds no CUDA device.")
    return "cuda"


def _devices_and_nodes(settings: TrainerSettings, accelerator: str) -> tuple[int | list[int], int]:
    devices = settings.devices
    if TorchElasticEnvironment.detect() and devices in (1, -1, "auto"):
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return per_node, int(os.environ["WORLD_SIZE"]) // per_node
    if devices in (-1, "auto"):
        return (torch.cuda.device_count() if accelerator == "cuda" else 1), settings.num_nodes
    if not (isinstance(devices, list) and accelerator == "cuda"):
        check_integer("trainer.devices", devices, 1)
    assert not isinstance(devices, str)
    return devices, settings.num_nodes


@contextmanager
def ending_together(trainer: Trainer) -> Iterator[None]:
    """However the block ends, leave behind no rank that this process started."""
    try:
        yield
    except (Interrupted, Diverged):  # All ranks raise these at the same point.
        _disconnect(trainer)
        raise
    except BaseException:
        _reap(_take_children(trainer), patience=0)
        raise
    _disconnect(trainer)


def _disconnect(trainer: Trainer) -> None:
    children = _take_children(trainer)
    if trainer.world_size > 1:
        # A launcher that sees one rank fail kills the others, so none leaves until all is saved.
        trainer.strategy.barrier()
        dist.destroy_process_group()
    _reap(children, patience=5)


def _take_children(trainer: Trainer) -> list[subprocess.Popen[bytes]]:
    """Take them from Lightning's watch, which kills this process if one of them exits with an error."""
    watched = getattr(trainer.strategy.launcher, "procs", [])
    children = watched.copy()
    watched.clear()
    return children


def _reap(children: list[subprocess.Popen[bytes]], patience: float) -> None:
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.wait(patience)
        child.kill()
        child.wait()
