"""The layers, beside the best that stock PyTorch offers for the same work."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.stock_layers import Packing, StockRecurrent, ways
from benchmarks.timing import Bench, Row, Table, Work, without_onednn
from nlp_lstm.cells.equations import CELLS
from nlp_lstm.nn import RecurrentStack

NORM, RECURRENT_DROPOUT, WEIGHT_DROPOUT = (
    {"layer_norm": True},
    {"recurrent_dropout": 0.25},
    {"weight_dropout": 0.5},
)
BOTH_WAYS, STACKED = {"bidirectional": True}, {"num_layers": 2}


@dataclass(frozen=True)
class Shape:
    """The input is as wide as the state. Ragged lengths are uniform from a tenth of the steps to all of them."""

    steps: int
    batch: int
    hidden: int
    ragged: bool = False

    def __str__(self) -> str:
        return f"{self.steps}, {self.batch}, {self.hidden}" + ", ragged" * self.ragged


SHAPES = {
    "cpu": [
        Shape(35, 20, 200),
        Shape(35, 20, 650),
        Shape(100, 64, 256),
        Shape(100, 32, 512),
        Shape(50, 64, 128, ragged=True),
        Shape(300, 32, 256, ragged=True),
        Shape(200, 1, 128),
        Shape(20, 128, 64),
        Shape(70, 10, 400),
        Shape(500, 8, 96),
        Shape(30, 50, 300, ragged=True),
        Shape(150, 16, 150, ragged=True),
    ],
    "cuda": [
        Shape(35, 20, 256),
        Shape(35, 20, 650),
        Shape(35, 20, 1500),
        Shape(70, 80, 1150),
        Shape(100, 64, 512),
        Shape(100, 256, 1024),
        Shape(128, 128, 256, ragged=True),
        Shape(300, 32, 512, ragged=True),
        Shape(1024, 32, 768),
    ],
}
# The cell, the shape and the options of the other rows, which were not tuned to.
TRAINED: list[tuple[str, Shape, dict[str, Any]]] = [
    ("lstm", Shape(5, 1, 32), {}),
    ("lstm", Shape(5, 256, 512), {}),
    ("lstm", Shape(2000, 4, 32), {}),
    ("lstm", Shape(12, 16, 1500), {}),
    ("lstm", Shape(35, 20, 400), STACKED | WEIGHT_DROPOUT),
    ("lstm", Shape(40, 48, 100), BOTH_WAYS | STACKED),
    ("lstm", Shape(60, 32, 160, ragged=True), BOTH_WAYS),
    ("lstm", Shape(25, 256, 48, ragged=True), {}),
    ("lstm", Shape(80, 12, 320), RECURRENT_DROPOUT),
    ("lstm", Shape(10, 2, 1024), NORM),
    ("peephole", Shape(50, 24, 224), {}),
    ("peephole", Shape(120, 6, 72, ragged=True), BOTH_WAYS | NORM),
    ("lstm1997", Shape(45, 40, 192), {}),
    ("lstm1997", Shape(16, 200, 80, ragged=True), NORM | RECURRENT_DROPOUT),
    ("gru", Shape(64, 32, 384), {}),
    ("gru", Shape(1000, 1, 64), {}),
    ("gru", Shape(8, 64, 1100), WEIGHT_DROPOUT),
    ("gru", Shape(30, 100, 120, ragged=True), BOTH_WAYS | STACKED),
    ("gru", Shape(70, 16, 256), NORM | RECURRENT_DROPOUT),
    ("rnn", Shape(100, 32, 512), {}),
    ("rnn", Shape(6, 8, 40), {}),
    ("rnn", Shape(200, 20, 100, ragged=True), BOTH_WAYS | NORM),
]
FORWARD_ONLY: list[tuple[str, Shape, dict[str, Any]]] = [
    ("lstm", Shape(5, 1, 32), {}),
    ("lstm", Shape(20, 1, 1500), {}),
    ("lstm", Shape(2000, 1, 128), {}),
    ("lstm", Shape(35, 20, 650), STACKED),
    ("lstm", Shape(30, 256, 64), {}),
    ("lstm", Shape(100, 64, 256, ragged=True), BOTH_WAYS),
    ("lstm", Shape(50, 8, 300), NORM),
    ("peephole", Shape(15, 128, 450), {}),
    ("lstm1997", Shape(400, 3, 56, ragged=True), {}),
    ("gru", Shape(10, 1, 256), {}),
    ("gru", Shape(60, 96, 200, ragged=True), STACKED),
    ("rnn", Shape(40, 16, 900), BOTH_WAYS),
]


class Case:
    def __init__(self, bench: Bench, cell: str, shape: Shape, training: bool = True, **options: Any) -> None:
        self.bench, self.shape, self.training = bench, shape, training
        self.layer = RecurrentStack(CELLS[cell], shape.hidden, shape.hidden, **options).to(bench.device)
        self.rows, self.packing = self._inputs(shape)
        self.grad = self.rows.new_empty(len(self.rows), self.layer.output_size).normal_()
        weights = sum(weight.numel() for weight in self.layer.parameters() if weight.dim() == 2)
        self.flops = (6 if training else 2) * len(self.rows) * weights

    def _inputs(self, shape: Shape) -> tuple[Tensor, Packing]:
        generator = torch.Generator().manual_seed(0)
        lengths = torch.randint(
            max(1, shape.steps // 10), shape.steps + 1, (shape.batch,), generator=generator
        )
        lengths[0] = shape.steps
        lengths = lengths.sort(descending=True).values if shape.ragged else lengths.fill_(shape.steps)
        packed = pack_padded_sequence(torch.randn(shape.steps, shape.batch, shape.hidden), lengths)
        device = self.bench.device
        return packed.data.to(device).requires_grad_(self.training), Packing(packed.batch_sizes, device)

    def _work(self, module: nn.Module, forward: Callable[[Tensor, Packing], Tensor]) -> Work:
        sources = [self.rows, *module.train(self.training).parameters()]

        def train() -> None:
            with self.bench.autocast():
                output = forward(self.rows, self.packing)
            torch.autograd.grad(output, sources, self.grad.to(output.dtype))

        def infer() -> None:
            with torch.inference_mode(), self.bench.autocast():
                forward(self.rows, self.packing)

        return train if self.training else infer

    def _forward(self, rows: Tensor, packing: Packing) -> Tensor:
        if self.shape.ragged:
            return self.layer(PackedSequence(rows, packing.batch_sizes))[0].data
        return packing.unpad(self.layer(packing.pad(rows))[0])

    def ours(self) -> Work:
        return self._work(self.layer, self._forward)

    def stock(self, way: str) -> Work:
        module = StockRecurrent(self.layer, way).to(self.bench.device)
        # The scripted loop is the eager one, and would be optimised for this input. A GPU rounds to TF32.
        if way != "TorchScript loop" and self.bench.device.type == "cpu":
            # It is short, as layer norm lets rounding errors grow from step to step.
            inputs = self._inputs(replace(self.shape, steps=5, batch=min(self.shape.batch, 4)))
            self.layer.eval()
            with torch.no_grad():
                torch.testing.assert_close(module.eval()(*inputs), self._forward(*inputs), atol=2e-4, rtol=0)
            self.layer.train(self.training)
        return self._work(module, module)

    def row(self, **shown: Work) -> Row:
        stocks = {way: self.stock(way) for way in ways(self.layer, self.packing.dense)}
        is_lstm = self.layer.step.cell.has_cell_state and "torch.nn" in stocks
        if is_lstm and self.packing.dense and self.shape.batch <= 2:
            stocks["torch.nn, no oneDNN"] = without_onednn(stocks["torch.nn"])
        return self.bench.compare(self.ours(), stocks, self.flops, **shown)


def graphed(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    graph.work = work  # type: ignore[attr-defined]  # Keeps the captured tensors alive.
    return graph.replay


def _cases(bench: Bench, cell: str, options: dict[str, Any], **changes: Any) -> Iterator[Case]:
    return (Case(bench, cell, replace(shape, **changes), **options) for shape in SHAPES[bench.device.type])


def layer_norm(bench: Bench) -> None:
    table = Table("LSTM with layer norm and recurrent dropout (steps, batch, hidden; ms)")
    for case in _cases(bench, "lstm", NORM | RECURRENT_DROPOUT):
        if bench.device.type == "cpu":
            row = case.row()
        else:
            eager, plain = case.stock("eager loop"), Case(bench, "lstm", case.shape).stock("torch.nn")
            shown = {"eager loop": eager, "plain cuDNN": plain}
            row = bench.compare(case.ours(), {"graphed loop": graphed(eager)}, case.flops, **shown)
        table.add(str(case.shape), row)
    table.close()


def packed(bench: Bench) -> None:
    """The target is against packed `torch.nn`. Padding gives the same outputs, but not the final state."""
    for cell in ("lstm", "gru"):
        table = Table(f"Plain {cell.upper()}, ragged and packed (steps, batch, hidden; ms)")
        for case in _cases(bench, cell, {}, ragged=True):
            stocks = {"packed": case.stock("torch.nn")}
            row = bench.compare(case.ours(), stocks, case.flops, padded=case.stock("padded"))
            table.add(str(case.shape), row)
        table.close()


def dense(bench: Bench) -> Table:
    table = Table("Plain LSTM, dense (steps, batch, hidden; ms)")
    for case in _cases(bench, "lstm", {}, ragged=False):
        table.add(str(case.shape), case.row())
    return table.close()


def _spread(bench: Bench, training: bool) -> Table:
    work = "forward and backward" if training else "forward only"
    table = Table(f"Every cell and option, {work} (steps, batch, hidden; ms)")
    for cell, shape, options in TRAINED if training else FORWARD_ONLY:
        names = [name.replace("num_layers", "stacked").replace("_", " ") for name in options]
        table.add(", ".join([f"{cell} {shape}", *names]), Case(bench, cell, shape, training, **options).row())
    return table.close()


def cells(bench: Bench) -> Table:
    return _spread(bench, training=True)


def forward(bench: Bench) -> Table:
    return _spread(bench, training=False)
