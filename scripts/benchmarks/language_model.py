"""A whole language-model training step at Penn Treebank's sizes, beside a stock `nn.LSTM` script."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks import memory
from benchmarks.command import in_new_process, trained
from benchmarks.timing import DTYPES, Bench, Row, Table, Work
from nlp_lstm.data.batch import Batch
from nlp_lstm.tasks.base import State
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings
from nlp_lstm.training.graphs import GraphedStep
from nlp_lstm.training.optimizers import AdamW
from nlp_lstm.training.step import TrainingStep

VOCABULARY, BPTT, LAYERS, DROPOUT, CLIP = 10_000, 35, 2, 0.2, 1.0
# By default glibc hands the logits back to the system at every step, and faults them in again.
KEEP_FREED_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 30), "MALLOC_TRIM_THRESHOLD_": str(1 << 31)}
# Width and batch size.
SIZES = {"cpu": [(200, 20), (200, 32), (650, 20)], "cuda": [(200, 20), (650, 20), (1500, 20), (650, 128)]}
LARGE_VOCABULARY, LARGE_SIZES = 100_000, [(200, 20), (200, 64)]


class StockModel(nn.Module):
    """Tied `nn.LSTM` layers, which carry their state from call to call."""

    def __init__(self, width: int, vocabulary: int) -> None:
        super().__init__()
        self.embedding = nn.Embedding(vocabulary, width)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.lstm = nn.LSTM(width, width, LAYERS, dropout=DROPOUT)
        self.dropout, self.bias = nn.Dropout(DROPOUT), nn.Parameter(torch.zeros(vocabulary))
        self.state: tuple[Tensor, ...] | None = None

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        output, state = self.lstm(self.dropout(self.embedding(inputs)), self.state)
        self.state = tuple(part.detach() for part in state)
        logits = functional.linear(self.dropout(output), self.embedding.weight, self.bias)
        return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def _stock_trainer(bench: Bench, width: int, vocabulary: int) -> Callable[[Tensor], None]:
    """Fused AdamW in a bare loop, which never reads a value back from the device."""
    model = StockModel(width, vocabulary).to(bench.device)
    optimizer = torch.optim.AdamW(model.parameters(), 1e-3, fused=True)

    def train(window: Tensor) -> None:
        optimizer.zero_grad()
        with bench.autocast():
            loss = model(window[:-1], window[1:])
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), CLIP)
        optimizer.step()

    return train


def _stock(bench: Bench, width: int, vocabulary: int, window: Tensor) -> Work:
    return partial(_stock_trainer(bench, width, vocabulary), window)


def _ours(bench: Bench, width: int, vocabulary: int, window: Tensor, **options: object) -> Work:
    inputs, targets = window[:-1], window[1:]
    settings = LanguageModelSettings(width, width, LAYERS, dropout=DROPOUT, **options)  # type: ignore[arg-type]
    # A step asks the tokenizer for nothing but its length.
    task = LanguageModel(range(vocabulary), settings).to(bench.device)  # type: ignore[arg-type]
    step = GraphedStep(TrainingStep(task, AdamW(1e-3), dtype=DTYPES[bench.precision], clip_norm=CLIP))
    tensors = {
        "inputs": inputs,
        "targets": targets,
        "characters_per_token": torch.ones((), device=bench.device),
    }
    batch = Batch(tensors, inputs.numel(), inputs.numel(), continues=True)
    state: State = ()

    def work() -> None:
        nonlocal state
        state = step([batch], state)

    for _ in range(3):
        work()
    return work


def _row(bench: Bench, width: int, rows: int) -> Row:
    work = width, VOCABULARY, torch.randint(VOCABULARY, (BPTT + 1, rows), device=bench.device)
    shown = {"ours with layer norm": _ours(bench, *work, layer_norm=True, recurrent_dropout=DROPOUT)}
    if bench.precision != "fp32":
        shown["stock fp32"] = _stock(bench.in_fp32, *work)
    flops = 6 * BPTT * rows * width * (8 * LAYERS * width + VOCABULARY)
    row = bench.compare(_ours(bench, *work), {"torch.nn": _stock(bench, *work)}, flops, **shown)
    del row["x ours with layer norm"], row["Best stock"]
    return row


def step(bench: Bench) -> None:
    table = Table(f"Language-model training step, {VOCABULARY:,} words, {BPTT} steps (ms)")
    for width, rows in SIZES[bench.device.type]:
        table.add(f"{LAYERS} x {width}, batch {rows}", _row(bench, width, rows))
    table.close()


def _peak(build: Callable[..., Work], bench: Bench, width: int, rows: int) -> tuple[float, float]:
    """The process's peak in megabytes: beyond what it held after the steps of a tiny model, and in all."""
    window = torch.randint(LARGE_VOCABULARY, (BPTT + 1, rows))
    build(bench, width, 100, window % 100)()
    before = memory.start_afresh()
    work = build(bench, width, LARGE_VOCABULARY, window)
    work()
    # The second step is the first with the optimizer's state.
    work()
    return memory.megabytes("VmHWM") - before, memory.megabytes("VmHWM")


def large_vocabulary(bench: Bench) -> None:
    """Weights, gradients, the optimizer's state and idle buffers all count. The libraries do only "in all"."""
    if bench.device.type != "cpu" or not memory.CAN_MEASURE:
        return
    table = Table(f"Peak memory of training with {LARGE_VOCABULARY:,} words, each in a new process (MB)")
    for width, rows in LARGE_SIZES:
        ours, stock = (in_new_process(_peak, build, bench, width, rows) for build in (_ours, _stock))
        row = {"Ours": ours[0], "Stock": stock[0], "Share": ours[0] / stock[0]}
        row |= {"Ours in all": ours[1], "Stock in all": stock[1], "Share in all": ours[1] / stock[1]}
        table.add(f"{LAYERS} x {width}, batch {rows}", row)


def read_streams(text: Path, rows: int, ids: dict[str, int]) -> Tensor:
    """[T, rows]. New words are added to `ids`."""
    words = text.read_text(encoding="utf-8").replace("\n", " <eos> ").split()
    tokens = torch.tensor([ids.setdefault(word, len(ids)) for word in words])
    return tokens[: len(tokens) // rows * rows].view(rows, -1).T.contiguous()


def _stock_rate(bench: Bench, text: Path, rows: int, steps: int) -> float:
    windows = read_streams(text, rows, {}).to(bench.device).unfold(0, BPTT + 1, BPTT).transpose(1, 2)
    train = _stock_trainer(bench, 200, VOCABULARY)
    train(windows[-1])
    start = time.perf_counter()
    for number in range(steps):
        train(windows[number % len(windows)])
    windows[0, 0].tolist()  # Waits for a GPU.
    return steps * rows * BPTT / (time.perf_counter() - start)


def training(bench: Bench, data: Path) -> None:
    text, rows = data / "ptb" / "train.txt", 32
    # The stock script's first step is not timed, so fewer give its speed.
    steps, stock_steps = (160, 50) if bench.device.type == "cpu" else (2000, 2000)
    settings = ["experiment=ptb_small", f"data.train={text}", "data.val=none", f"data.batch_size={rows}"]
    table = Table(f"`experiment=ptb_small` through the command, {steps} steps (tokens/s)")
    for number in (1, 2):
        with trained(bench, *settings, f"trainer.max_steps={steps}") as run:
            row = {"Ours": run.rate}
        for name, environment in (("stock", {}), ("stock, tuned malloc", KEEP_FREED_MEMORY)):
            rate = in_new_process(_stock_rate, bench, text, rows, stock_steps, environment=environment)
            row |= {name.capitalize(): rate, f"x {name}": run.rate / rate}
        table.add(f"Round {number}", row)
    table.close()
