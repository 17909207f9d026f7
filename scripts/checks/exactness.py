"""Any number of ranks takes the same steps, and a resumed run equals an unbroken one."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .events import signal_in_step
from .forks import train
from .tasks import TRAINING_ROWS, TWENTY_PLAIN_STEPS, Case


def check_ranks_agree(
    folder: Path, case: Case, counts: Sequence[int], accumulate: int, val_rows: int = 3
) -> float:
    """The batch does not divide evenly. Returns the largest difference of a weight."""
    settings = [*case.small_run(folder, 0, val_rows), *TWENTY_PLAIN_STEPS, "data.batch_size=5"]
    settings.append(f"trainer.accumulate_grad_batches={accumulate}")
    one = train(folder / "1", settings)
    return max(train(folder / str(count), settings, count).assert_agrees(one) for count in counts)


def check_accumulation_agrees(folder: Path, case: Case, counts: Sequence[int], val_rows: int = 1) -> float:
    """All the rows in one batch, against five batches of long or of short rows in one step."""
    settings = [*case.small_run(folder, 0, val_rows), *TWENTY_PLAIN_STEPS]
    whole = train(folder / "whole", [*settings, f"data.batch_size={TRAINING_ROWS}"])
    settings += ["data.batch_size=5", "trainer.accumulate_grad_batches=5"]
    return max(train(folder / str(count), settings, count).assert_agrees(whole) for count in counts)


def check_resuming(folder: Path, case: Case, ranks: int, batches: int) -> int:
    """With dropout on, stop the ranks in turn at every step of two epochs. Returns the number of stops."""
    settings = [*case.small_run(folder, 0.2), "data.batch_size=5", "averaging.kind=ema", "resume=true"]
    settings += ["trainer.max_epochs=2", f"trainer.limit_train_batches={batches}"]
    unbroken = train(folder / "unbroken", settings, ranks)
    steps = unbroken.saved_step
    for step in range(1, steps + 1):
        run = train(
            folder / "run", settings, ranks, {step % ranks: partial(signal_in_step, 1)}, [143] * ranks
        )
        assert run.saved_step == step, f"Stopped in step {step}, the run saved step {run.saved_step}."
    train(folder / "run", settings, ranks).assert_identical(unbroken)
    return steps
