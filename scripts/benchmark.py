"""Times every task, cell and interface beside the best stock PyTorch version and the matrix-product floor.

Prints Markdown tables. "x" columns say how many times faster we are, and "MB" columns give the resident memory
that one call needs beyond the model. Run it on an otherwise idle machine, with the package installed.
"""

import argparse
import importlib
import statistics
import sys
import time
from contextlib import nullcontext
from pathlib import Path

import torch
from benchmarks.timing import DTYPES, Bench, Table, onednn_off

# Imported on demand, as the layers' parts need no training framework. A part that returns its table has no
# target of its own, and its rows go into the summary.
PARTS = {
    "layer-norm": ("layers", "layer_norm"),
    "packed": ("layers", "packed"),
    "dense": ("layers", "dense"),
    "cells": ("layers", "cells"),
    "forward": ("layers", "forward"),
    "lm-step": ("language_model", "step"),
    "lm-memory": ("language_model", "large_vocabulary"),
    "training": ("tasks", "training"),
    "predict": ("tasks", "prediction"),
    "evaluate": ("tasks", "evaluation"),
    "generation": ("using", "generation"),
    "preparation": ("preparation", "preparation"),
    "start": ("using", "start"),
}
# These also take the folder of `--data`.
DATA_PARTS = {
    "lm-training": ("language_model", "training"),
    "perplexity": ("perplexity", "time_to_target"),
    "sentiment": ("tasks", "real_sentiment"),
    "seq2seq": ("tasks", "real_translation"),
    "exports": ("using", "exports"),
    "tracking": ("tracking", "cost"),
    "ranks": ("ranks", "scaling"),
}
# They time other processes, which `--no-onednn` does not reach.
IN_OTHER_PROCESSES = {"lm-memory", "start", "lm-training", "perplexity", "exports", "tracking", "ranks"}
WORST_ROWS = 15


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *DATA_PARTS], help="the parts to run")
    parser.add_argument("--data", type=Path, help="the folder of data sets that docs/results.md describes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=DTYPES, default="fp32", help="16-bit types run under autocast")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=2.0, help="the time spent on each row")
    parser.add_argument("--no-onednn", action="store_true", help="as on a build of torch without oneDNN")
    parser.add_argument(
        "--epoch-share", type=float, help="perplexity: time this share of a stock epoch, rather than all four"
    )
    options = parser.parse_args()
    excluded = IN_OTHER_PROCESSES if options.no_onednn else set()
    every = [*PARTS, *(DATA_PARTS if options.data else ())]
    options.only = options.only or [part for part in every if part not in excluded]
    if options.data is None and (needy := DATA_PARTS.keys() & options.only):
        parser.error(f"{', '.join(needy)} needs --data")
    if refused := excluded & {*options.only}:
        parser.error(f"{', '.join(refused)} runs in other processes, which --no-onednn does not reach")
    if options.epoch_share is not None and not 0 < options.epoch_share <= 1:
        parser.error("--epoch-share must be above 0, and at most 1")
    return options


def summarize(ratios: dict[str, float]) -> None:
    table = Table("The worst of the rows without a target of their own")
    for label in sorted(ratios, key=ratios.__getitem__)[:WORST_ROWS]:
        table.add(label, {"x stock": ratios[label]})
    mean, slower = statistics.geometric_mean(ratios.values()), sum(ratio < 1 for ratio in ratios.values())
    print(
        f"\nOver all {len(ratios)} such rows the geometric mean is **{mean:.2f}x**, with {slower} below 1x."
    )


def main() -> None:
    options = parse_options()
    torch.set_num_threads(options.threads)
    # cuDNN's fp32 layers use TF32 by default, so every other product gets it too.
    torch.backends.cuda.matmul.allow_tf32 = options.device == "cuda"
    bench = Bench(torch.device(options.device), options.precision, options.seconds, options.epoch_share)
    where = torch.cuda.get_device_name() if options.device == "cuda" else f"{options.threads} CPU threads"
    print(f"torch {torch.__version__}, {where}, {options.precision}" + ", no oneDNN" * options.no_onednn)
    ratios: dict[str, float] = {}
    with onednn_off() if options.no_onednn else nullcontext():
        for part in options.only:
            module, function = {**PARTS, **DATA_PARTS}[part]
            arguments = (bench, options.data.resolve()) if part in DATA_PARTS else (bench,)
            start = time.perf_counter()
            torch.manual_seed(0)
            if table := getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments):
                ratios |= {f"{part}: {label}": row["x stock"] for label, row in table.rows.items()}
            print(f"{part} took {time.perf_counter() - start:.0f} s", file=sys.stderr)
        print(f"\nThe best product ran at {bench.products.best_rate() / 1e9:,.0f} GFLOP/s.")
    if ratios:
        summarize(ratios)


if __name__ == "__main__":
    main()
