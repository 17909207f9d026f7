"""Lightning's Trainer, set up for the devices and for however the processes were started."""

import logging
import os

import torch
import torch.distributed as dist
from lightning_fabric.utilities.exceptions import MisconfigurationException
from pytorch_lightning import Trainer
from pytorch_lightning.plugins.environments import (
    ClusterEnvironment,
    LightningEnvironment,
    SLURMEnvironment,
    TorchElasticEnvironment,
)
from pytorch_lightning.strategies import DDPStrategy

from nlp_lstm.checks import check_integer
from nlp_lstm.errors import UserError
from nlp_lstm.tasks.saved import own_weights
from nlp_lstm.training.settings import TrainerSettings


class _UnwrappedDDP(DDPStrategy):
    """Starts and connects the ranks, and leaves the sum of the gradients to `TrainingStep`."""

    def configure_ddp(self) -> None:
        assert self.model is not None
        for tensor in own_weights(self.model).values():
            dist.broadcast(tensor, 0)


class _Srun(SLURMEnvironment):
    """The tasks of one `srun`.

    Lightning goes by the size of the whole allocation, and so waits for ranks that nobody has started.
    """

    @staticmethod
    def detect() -> bool:
        # With --pty there is a shell to type in, and the other tasks do not run what is typed.
        return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and "SLURM_PTY_PORT" not in os.environ

    @property
    def main_address(self) -> str:
        return os.environ.get("MASTER_ADDR") or self.resolve_root_node_address(
            os.environ["SLURM_STEP_NODELIST"]
        )

    def world_size(self) -> int:
        return int(os.environ["SLURM_STEP_NUM_TASKS"])

    def validate_settings(self, num_devices: int, num_nodes: int) -> None:
        """`_devices_and_nodes` has done so."""

    @staticmethod
    def _validate_srun_variables() -> None:
        """--ntasks will do as well as --ntasks-per-node."""


def build_trainer(settings: TrainerSettings) -> Trainer:
    """A Trainer that only runs steps. Precision, limits, validation, logging and checkpoints are ours."""
    for library in ("pytorch_lightning", "lightning_fabric"):
        logging.getLogger(library).setLevel(logging.WARNING)
    logging.getLogger("pytorch_lightning.profilers").setLevel(logging.INFO)  # Their reports were asked for.
    accelerator = _accelerator(settings)
    environment, started = _launcher()
    devices, num_nodes = _devices_and_nodes(settings, accelerator, started)
    is_single = num_nodes * _count(devices) == 1 and settings.strategy == "auto"
    try:
        trainer = Trainer(
            accelerator=accelerator,
            devices=devices,
            num_nodes=num_nodes,
            strategy="auto" if is_single else _UnwrappedDDP(),
            plugins=[environment],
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
        environment.validate_settings(trainer.num_devices, num_nodes)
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


def _launcher() -> tuple[ClusterEnvironment, tuple[int, int] | None]:
    """Who starts the ranks. If that has been done, also how many there are on a node, and how many nodes."""
    if TorchElasticEnvironment.detect():
        per_node = int(os.environ["LOCAL_WORLD_SIZE"])
        return TorchElasticEnvironment(), (per_node, int(os.environ["WORLD_SIZE"]) // per_node)
    if _Srun.detect():
        layout = os.environ["SLURM_STEP_TASKS_PER_NODE"]  # Such as 4(x2), or 3,2.
        if "," in layout:
            raise UserError(f"srun gave the nodes unequal numbers of tasks: {layout}. Set --ntasks-per-node.")
        return _Srun(), (int(layout.partition("(")[0]), int(os.environ["SLURM_STEP_NUM_NODES"]))
    return LightningEnvironment(), None


def _devices_and_nodes(
    settings: TrainerSettings, accelerator: str, started: tuple[int, int] | None
) -> tuple[int | list[int], int]:
    devices, num_nodes = settings.devices, settings.num_nodes
    if not (isinstance(devices, list) and accelerator == "cuda") and devices not in (-1, "auto"):
        check_integer("trainer.devices", devices, 1)
    if started is not None:
        if devices in (1, -1, "auto"):
            devices = started[0]
        if _count(devices) != started[0] or num_nodes not in (1, started[1]):
            raise UserError(
                f"The launcher started {started[0]} rank(s) on each of {started[1]} node(s), but "
                f"trainer.devices is {settings.devices} and trainer.num_nodes is {num_nodes}. Leave both out."
            )
        num_nodes = started[1]
    elif num_nodes > 1 and not {"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"} <= os.environ.keys():
        raise UserError(
            f"trainer.num_nodes={num_nodes} needs the command to run on every node. Start it with torchrun or "
            "srun, or set MASTER_ADDR, MASTER_PORT and NODE_RANK."
        )
    elif devices in (-1, "auto"):
        devices = torch.cuda.device_count() if accelerator == "cuda" else 1
    assert not isinstance(devices, str)
    return devices, num_nodes


def _count(devices: int | str | list[int]) -> int:
    return len(devices) if isinstance(devices, list) else int(devices)
