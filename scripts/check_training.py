"""The long checks of distributed training, resuming, faults and scale. They need Linux, and no data or GPU.

The time limits hold on an otherwise idle machine. `scale` needs 4 GB of room in the temporary folder.
"""

import argparse
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path

from checks import commands, corpus, exactness, faults
from checks.tasks import CASES

# A description, and a function of an empty folder.
Checks = Iterator[tuple[str, Callable[[Path], object]]]
_MOST_SECONDS = 10


def ranks(options: argparse.Namespace) -> Checks:
    for name, (rows, accumulate) in product(options.cases, [(1, 1), (3, 2), (7, 3)]):
        case, where = CASES[name], f"{name}, {rows} validation row(s)"
        yield (
            f"{where}, accumulating {accumulate}: largest difference of a weight on 2 and 4 ranks from 1",
            partial(
                exactness.check_ranks_agree, case=case, counts=(2, 4), accumulate=accumulate, val_rows=rows
            ),
        )
        if case.has_rows and case.has_examples and rows == 7:
            yield (
                f"{where}: largest difference of five batches on 1, 2 and 4 ranks from one large batch",
                partial(exactness.check_accumulation_agrees, case=case, counts=(1, 2, 4), val_rows=rows),
            )


def resume(options: argparse.Namespace) -> Checks:
    for name, count in product(options.cases, (1, 2)):
        check = partial(exactness.check_resuming, case=CASES[name], ranks=count, batches=5)
        yield f"{name} on {count} rank(s): stops that left it bit-identical", check


def kills(options: argparse.Namespace) -> Checks:
    for count in (1, 2):
        check = partial(faults.check_kills, case=CASES["lm"], ranks=count, kills=20, seed=options.seed)
        yield f"Twenty kills on {count} rank(s): those that fell inside a write", check


def writes(options: argparse.Namespace) -> Checks:
    for count in (1, 2):
        check = partial(faults.check_failed_writes, case=CASES["lm"], ranks=count)
        yield f"A full disk and an unwritable folder on {count} rank(s)", check


def signals(options: argparse.Namespace) -> Checks:
    def in_time(folder: Path, number: int, phase: str, rank: int) -> float:
        seconds = faults.seconds_to_end(folder, CASES["lm"], rank, number, phase)
        assert seconds < _MOST_SECONDS, f"It took {seconds:.1f} s."
        return seconds

    moments = [*product([signal.SIGTERM], ("training", "validation")), (signal.SIGKILL, "training")]
    for (number, phase), rank in product([*moments, (signal.SIGKILL, "start")], (0, 1)):
        check = partial(in_time, number=number, phase=phase, rank=rank)
        yield f"{number.name} to rank {rank} during {phase}: seconds until no process is left", check


def nodes(options: argparse.Namespace) -> Checks:
    check = partial(commands.check_torchrun, case=CASES["lm"], ranks_per_node=2, program=commands.INSTALLED)
    yield "Two torchrun nodes of two ranks: largest difference of a weight from one rank", check


def scale(options: argparse.Namespace) -> Checks:
    check = partial(corpus.check_scale, text=options.text, sizes=options.megabytes)
    yield "Linear preparation, under 2 GB, and a second start within ten seconds", check


PARTS = {part.__name__: part for part in (ranks, resume, kills, writes, signals, nodes, scale)}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS, help="the parts to run")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES, help="of ranks and resume")
    parser.add_argument("--seed", type=int, default=0, help="of the moments of the kills")
    parser.add_argument(
        "--megabytes", nargs="+", type=int, default=[100, 1000], help="of the corpora, rising"
    )
    parser.add_argument(
        "--text", nargs="+", type=Path, default=[], help="files to draw the corpora's lines from"
    )
    options = parser.parse_args()
    failures = 0
    for part in options.only:
        for description, check in PARTS[part](options):
            with tempfile.TemporaryDirectory() as folder:
                os.environ["NLP_LSTM_CACHE"] = str(Path(folder) / "cache")
                try:
                    result = check(Path(folder))
                    print(f"ok      {description}{'' if result is None else f': {result:.3g}'}", flush=True)
                except AssertionError as error:
                    failures += 1
                    print(f"FAILED  {description}\n{error}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
