"""One layer, forward plus backward, beside the best that stock PyTorch offers for the same work."""

import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils.rnn import PackedSequence, pack_padded_sequence

from benchmarks.timing import Bench, Table, Work
from nlp_lstm.nn import GRU, LSTM

RECURRENT_DROPOUT = 0.25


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


class LoopLSTM(nn.Module):
    """Layer norm and recurrent dropout in stock PyTorch: packed rows, with the input's work out of the loop."""

    def __init__(self, size: int) -> None:
        super().__init__()
        self.input, self.recurrent = (
            nn.Linear(size, 4 * size, bias=False),
            nn.Linear(size, 4 * size, bias=False),
        )
        self.input_norm, self.recurrent_norm = nn.LayerNorm(4 * size), nn.LayerNorm(4 * size)
        self.cell_norm = nn.LayerNorm(size)
        self.dropout = RECURRENT_DROPOUT

    def forward(self, rows: Tensor, sizes: list[int]) -> Tensor:
        h = rows.new_zeros(sizes[0], rows.shape[1])
        c = torch.zeros_like(h)
        mask = functional.dropout(torch.ones_like(h), self.dropout)
        projected = self.input(rows)
        # Under autocast, one cast serves every step.
        weight = self.recurrent.weight.to(projected.dtype)
        outputs = []
        for x in self.input_norm(projected).split(sizes):
            if x.shape[0] < h.shape[0]:
                h, c, mask = h[: x.shape[0]], c[: x.shape[0]], mask[: x.shape[0]]
            i, f, g, o = (x + self.recurrent_norm(functional.linear(h * mask, weight))).chunk(4, 1)
            c = torch.addcmul(f.sigmoid() * c, i.sigmoid(), g.tanh())
            h = o.sigmoid() * self.cell_norm(c).tanh()
            outputs.append(h)
        return torch.cat(outputs)


class Case:
    def __init__(self, bench: Bench, shape: Shape) -> None:
        self.bench, self.shape = bench, shape
        generator = torch.Generator().manual_seed(0)
        lengths = torch.randint(
            max(1, shape.steps // 10), shape.steps + 1, (shape.batch,), generator=generator
        )
        lengths[0] = shape.steps
        lengths = lengths.sort(descending=True).values if shape.ragged else lengths.fill_(shape.steps)
        packed = pack_padded_sequence(torch.randn(shape.steps, shape.batch, shape.hidden), lengths)
        self.batch_sizes = packed.batch_sizes
        self.rows = packed.data.to(bench.device).requires_grad_()
        self.grad = torch.randn_like(self.rows)

    def floor(self, gates: int) -> float:
        return self.bench.floor(12 * gates * len(self.rows) * self.shape.hidden**2)

    def _work(self, module: nn.Module, forward: Callable[[], Tensor]) -> Work:
        module.to(self.bench.device)

        def work() -> None:
            with self.bench.autocast():
                output = forward()
            torch.autograd.grad(output, [self.rows, *module.parameters()], self.grad.to(output.dtype))

        return work

    def layer(self, kind: Callable[..., nn.Module], **options: Any) -> Work:
        module = kind(self.shape.hidden, self.shape.hidden, **options)
        if self.shape.ragged:
            return self._work(module, lambda: module(PackedSequence(self.rows, self.batch_sizes))[0].data)
        return self._work(
            module, lambda: module(self.rows.unflatten(0, (self.shape.steps, -1)))[0].flatten(0, 1)
        )

    def loop(self, script: bool) -> Work:
        module: nn.Module = LoopLSTM(self.shape.hidden)
        with warnings.catch_warnings(action="ignore"):
            module = torch.jit.script(module) if script else module
        sizes = self.batch_sizes.tolist()
        return self._work(module, lambda: module(self.rows, sizes))


def graphed(work: Work) -> Work:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    graph.work = work  # type: ignore[attr-defined]  # Keeps the captured tensors alive.
    return graph.replay


def _cases(bench: Bench, **changes: Any) -> Iterator[Case]:
    return (Case(bench, replace(shape, **changes)) for shape in SHAPES[bench.device.type])


def layer_norm(bench: Bench) -> None:
    table = Table("LSTM with layer norm and recurrent dropout (steps, batch, hidden; ms)")
    for case in _cases(bench):
        ours = case.layer(LSTM, layer_norm=True, recurrent_dropout=RECURRENT_DROPOUT)
        eager = case.loop(script=False)
        if bench.device.type == "cpu":
            times = bench.race({"Ours": ours, "Eager loop": eager, "TorchScript": case.loop(script=True)})
            ratios = {"x best loop": min(times["Eager loop"], times["TorchScript"]) / times["Ours"]}
        else:
            others = {"Eager loop": eager, "Graphed loop": graphed(eager), "Plain cuDNN": case.layer(nn.LSTM)}
            times = bench.race({"Ours": ours, **others})
            ratios = {f"x {name}": times[name] / times["Ours"] for name in others}
        table.add(str(case.shape), {"Floor": case.floor(4), **times, **ratios})
    table.close()


def _against_torch(
    bench: Bench, ours: type[nn.Module], stock: type[nn.Module], gates: int, ragged: bool
) -> None:
    table = Table(
        f"Plain {stock.__name__}, {'ragged and packed' if ragged else 'dense'} (steps, batch, hidden; ms)"
    )
    for case in _cases(bench, ragged=ragged):
        times = bench.race({"Ours": case.layer(ours), "torch.nn": case.layer(stock)})
        table.add(
            str(case.shape),
            {"Floor": case.floor(gates), **times, "x torch.nn": times["torch.nn"] / times["Ours"]},
        )
    table.close()


def packed(bench: Bench) -> None:
    _against_torch(bench, LSTM, nn.LSTM, 4, ragged=True)
    _against_torch(bench, GRU, nn.GRU, 3, ragged=True)


def dense(bench: Bench) -> None:
    _against_torch(bench, LSTM, nn.LSTM, 4, ragged=False)
