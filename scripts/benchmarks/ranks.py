"""Two one-thread ranks against one, through the training command."""

import json
from pathlib import Path

from benchmarks.command import trained
from benchmarks.timing import Bench, Table

_STEPS = 30


def tokens_per_second(bench: Bench, text: Path, ranks: int) -> float:
    """Over all steps but the first, which loads the kernels."""
    settings = [
        "experiment=ptb_small",
        f"data.train={text}",
        "data.val=none",
        "logger=none",
        "logger.plots=false",
    ]
    settings += ["trainer.accelerator=cpu", f"trainer.devices={ranks}"]
    settings += [f"trainer.max_steps={_STEPS}", f"trainer.log_every_n_steps={_STEPS}"]
    with trained(bench, *settings, threads=1) as run:
        records = map(json.loads, run.model.with_name("history.jsonl").read_text().splitlines())
        return [record["train/tokens_per_second"] for record in records if "train/lr" in record][-1]


def scaling(bench: Bench, data: Path) -> None:
    """Both take the same steps: the global batch is shared between the two ranks, not doubled."""
    table = Table(f"`experiment=ptb_small` on one-thread CPU ranks, {_STEPS} steps (tokens/s)")
    for number in (1, 2):
        one, two = (tokens_per_second(bench, data / "ptb" / "train.txt", ranks) for ranks in (1, 2))
        table.add(f"Round {number}", {"One rank": one, "Two ranks": two, "x one rank": two / one})
    table.close()
