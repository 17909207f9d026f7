"""Times the layers and a whole training step beside stock PyTorch and the matrix-product floor.

Prints Markdown tables. Run it on an otherwise idle machine, with the package installed.
"""

import argparse
import importlib
from pathlib import Path

import torch
from benchmarks.timing import DTYPES, Bench

# Imported on demand, as the layers' part needs no training framework.
PARTS = {
    "layer-norm": ("layers", "layer_norm"),
    "packed": ("layers", "packed"),
    "dense": ("layers", "dense"),
    "lm-step": ("language_model", "step"),
    "generation": ("using", "generation"),
    "start": ("using", "start"),
}
# These also take the folder of `--data`.
DATA_PARTS = {
    "lm-training": ("language_model", "training"),
    "sentiment": ("sentiment", "classifier"),
    "seq2seq": ("translation", "translator"),
    "exports": ("using", "exports"),
    "tracking": ("tracking", "cost"),
    "ranks": ("ranks", "scaling"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*PARTS, *DATA_PARTS], help="the parts to run")
    parser.add_argument("--data", type=Path, help="the folder of data sets that docs/results.md describes")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--precision", choices=DTYPES, default="fp32", help="16-bit types run under autocast")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seconds", type=float, default=2.0, help="the time spent on each row")
    options = parser.parse_args()
    parts = options.only or [*PARTS, *(DATA_PARTS if options.data else ())]
    if options.data is None and (needy := DATA_PARTS.keys() & parts):
        parser.error(f"{', '.join(needy)} needs --data")

    torch.set_num_threads(options.threads)
    # cuDNN's fp32 layers use TF32 by default, so every other product gets it too.
    torch.backends.cuda.matmul.allow_tf32 = options.device == "cuda"
    bench = Bench(torch.device(options.device), options.precision, options.seconds)
    where = torch.cuda.get_device_name() if options.device == "cuda" else f"{options.threads} CPU threads"
    print(f"torch {torch.__version__}, {where}, {options.precision}")
    for part in parts:
        module, function = {**PARTS, **DATA_PARTS}[part]
        arguments = (bench, options.data) if part in DATA_PARTS else (bench,)
        getattr(importlib.import_module(f"benchmarks.{module}"), function)(*arguments)
    print(f"\nThe best product ran at {bench.best_rate() / 1e9:,.0f} GFLOP/s.")


if __name__ == "__main__":
    main()
