"""A whole language-model training step at Penn Treebank's sizes, beside a stock `nn.LSTM` script."""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.command import trained
from benchmarks.timing import DTYPES, Bench, Table, Work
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


class StockTrainer(nn.Module):
    """Tied `nn.LSTM` layers and fused AdamW in a bare loop, which never reads a value back from the device."""

    def __init__(self, bench: Bench, width: int) -> None:
        super().__init__()
        self.bench = bench
        self.embedding = nn.Embedding(VOCABULARY, width)
        nn.init.uniform_(self.embedding.weight, -0.1, 0.1)
        self.lstm = nn.LSTM(width, width, LAYERS, dropout=DROPOUT)
        self.bias = nn.Parameter(torch.zeros(VOCABULARY))
        self.to(bench.device)
        self.optimizer = torch.optim.AdamW(self.parameters(), 1e-3, fused=True)
        self.state: tuple[Tensor, ...] | None = None

    def forward(self, inputs: Tensor, targets: Tensor) -> None:
        self.optimizer.zero_grad()
        with self.bench.autocast():
            output, state = self.lstm(functional.dropout(self.embedding(inputs), DROPOUT), self.state)
            logits = functional.linear(functional.dropout(output, DROPOUT), self.embedding.weight, self.bias)
            loss = functional.cross_entropy(logits.flatten(0, 1), targets.flatten())
        loss.backward()
        nn.utils.clip_grad_norm_(self.parameters(), CLIP)
        self.optimizer.step()
        self.state = tuple(part.detach() for part in state)


def _ours(bench: Bench, width: int, inputs: Tensor, targets: Tensor, **options: object) -> Work:
    settings = LanguageModelSettings(width, width, LAYERS, dropout=DROPOUT, **options)  # type: ignore[arg-type]
    # A step asks the tokenizer for nothing but its length.
    task = LanguageModel(range(VOCABULARY), settings).to(bench.device)  # type: ignore[arg-type]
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


def _row(bench: Bench, width: int, rows: int) -> dict[str, float]:
    tokens = torch.randint(VOCABULARY, (BPTT + 1, rows), device=bench.device)
    inputs, targets, stock = tokens[:-1], tokens[1:], StockTrainer(bench, width)
    times = bench.race(
        {
            "Ours": _ours(bench, width, inputs, targets),
            "Ours, layer norm": _ours(
                bench, width, inputs, targets, layer_norm=True, recurrent_dropout=DROPOUT
            ),
            "Stock": lambda: stock(inputs, targets),
        }
    )
    floor = bench.floor(6 * BPTT * rows * width * (8 * LAYERS * width + VOCABULARY))
    return {"Floor": floor, **times, "x stock": times["Stock"] / times["Ours"]}


def step(bench: Bench) -> None:
    table = Table(f"Language-model training step, {VOCABULARY:,} words, {BPTT} steps (ms)")
    for width, rows in SIZES[bench.device.type]:
        table.add(f"{LAYERS} x {width}, batch {rows}", _row(bench, width, rows))
    table.close()


def _command_rate(bench: Bench, text: Path, rows: int, steps: int) -> float:
    settings = ["experiment=ptb_small", f"data.train={text}", "data.val=none", f"data.batch_size={rows}"]
    with trained(bench, *settings, f"trainer.max_steps={steps}") as (_, rate):
        return rate


def _stock_script(bench: Bench, text: Path, rows: int, steps: int, threads: int) -> float:
    torch.set_num_threads(threads)
    ids: dict[str, int] = {}
    words = text.read_text().replace("\n", " <eos> ").split()
    tokens = torch.tensor([ids.setdefault(word, len(ids)) for word in words])
    streams = tokens[: len(tokens) // rows * rows].view(rows, -1).T.contiguous().to(bench.device)
    windows = streams.unfold(0, BPTT + 1, BPTT).transpose(1, 2)
    stock = StockTrainer(bench, 200)
    start = time.perf_counter()
    for number in range(steps):
        window = windows[number % len(windows)]
        stock(window[:-1], window[1:])
    stock.bias.tolist()  # Waits for a GPU.
    return steps * rows * BPTT / (time.perf_counter() - start)


def _stock_rate(bench: Bench, text: Path, rows: int, steps: int, environment: dict[str, str]) -> float:
    """In a new process like ours, as its speed depends on what the allocator has been through."""
    with patch.dict(os.environ, environment), ProcessPoolExecutor(1, get_context("spawn")) as process:
        return process.submit(_stock_script, bench, text, rows, steps, torch.get_num_threads()).result()


def training(bench: Bench, data: Path) -> None:
    steps = 160 if bench.device.type == "cpu" else 2000
    work = (bench, data / "ptb" / "train.txt", 32, steps)
    table = Table(f"`experiment=ptb_small` through the command, {steps} steps (tokens/s)")
    for number in (1, 2, 3):
        ours = _command_rate(*work)
        stocks = {
            "Stock": _stock_rate(*work, {}),
            "Stock, tuned malloc": _stock_rate(*work, KEEP_FREED_MEMORY),
        }
        ratios = {f"x {name.lower()}": ours / rate for name, rate in stocks.items()}
        table.add(f"Round {number}", {"Ours": ours, **stocks, **ratios})
    table.close()
