"""The time to the validation perplexity that PyTorch's word-level example reaches in four epochs at 2 x 200."""

import math
import time
from pathlib import Path

import torch
from torch import nn

from benchmarks.command import in_new_process, trained
from benchmarks.language_model import BPTT, KEEP_FREED_MEMORY, StockModel, read_streams
from benchmarks.timing import Bench, Table

OURS = ("experiment=ptb_small", "trainer.max_steps=1200", "model.dropout=0")
TARGET = 122.7
EPOCHS, RATE, CLIP, ROWS, VALIDATION_ROWS = 4, 20.0, 0.25, 20, 10
_WARM_UP_STEPS, _SHARE_WITH_TUNED_MALLOC = 3, 0.05


def _stock_script(device: torch.device, folder: Path, share: float | None) -> tuple[float | None, float]:
    """The perplexity, and the seconds that were saved by timing only a `share` of one epoch."""
    torch.manual_seed(0)
    ids: dict[str, int] = {}
    train, val = (
        read_streams(folder / name, rows, ids).to(device)
        for name, rows in (("train.txt", ROWS), ("val.txt", VALIDATION_ROWS))
    )
    model = StockModel(200, len(ids)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), RATE, fused=True)

    def read(streams: torch.Tensor, training: bool) -> float:
        total = torch.zeros((), device=device)
        model.train(training).state = None
        for start in range(0, len(streams) - 1, BPTT):
            window = streams[start : start + BPTT + 1]
            with torch.inference_mode(not training):
                loss = model(window[:-1], window[1:])
            if training:
                optimizer.zero_grad()
                loss.backward()
                nn.utils.clip_grad_norm_(model.parameters(), CLIP)
                optimizer.step()
            total += loss.detach() * (len(window) - 1)
        return float(total) / (len(streams) - 1)

    def epoch(part: float) -> float:
        read(train[: math.ceil(part * len(train)) + 1], training=True)
        return math.exp(read(val[: math.ceil(part * len(val)) + 1], training=False))

    if share is None:
        return [epoch(1) for _ in range(EPOCHS)][-1], 0
    begin = time.perf_counter()
    epoch(_WARM_UP_STEPS * BPTT / len(train))
    warm = time.perf_counter()
    epoch(share)
    end = time.perf_counter()
    return None, (end - warm) * EPOCHS / share - (end - begin)


def time_to_target(bench: Bench, data: Path) -> None:
    """Both include starting Python, reading the text and validating. The stock script is always in fp32."""
    folder = data / "ptb"
    table = Table(f"Time to a PTB validation perplexity of {TARGET} at 2 x 200")
    with trained(bench, *OURS, *(f"data.{split}={folder / split}.txt" for split in ("train", "val"))) as run:
        reached = run.metrics["val/perplexity"]
    label = f"`{' '.join(OURS)}`" + ", which misses it" * (reached > TARGET)
    table.add(label, {"Perplexity": reached, "Seconds": run.seconds, "Times as long": None})
    for label, environment, share in (
        ("Stock", {}, bench.epoch_share),
        ("Stock, tuned malloc", KEEP_FREED_MEMORY, bench.epoch_share or _SHARE_WITH_TUNED_MALLOC),
    ):
        start = time.perf_counter()
        reached, saved = in_new_process(_stock_script, bench.device, folder, share, environment=environment)
        seconds = time.perf_counter() - start + saved
        label += f", {EPOCHS} epochs" + (f", scaled up from {share:.0%} of one" if share else "")
        table.add(label, {"Perplexity": reached, "Seconds": seconds, "Times as long": seconds / run.seconds})
