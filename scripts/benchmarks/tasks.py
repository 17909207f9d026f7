"""Training, `predict` and `evaluate` of each task, beside the same model in stock PyTorch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

import nlp_lstm
from benchmarks import stock_tasks
from benchmarks.command import trained
from benchmarks.generated import Sample, Setup, scratch
from benchmarks.stock_layers import ways
from benchmarks.stock_tasks import StockTask
from benchmarks.stock_translator import StockTranslator
from benchmarks.timing import DTYPES, Bench, Row, Table, Work, without_onednn
from nlp_lstm.data.batch import Batch, Shard
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.nn import RecurrentStack
from nlp_lstm.tasks.evaluation import sum_totals
from nlp_lstm.training.graphs import GraphedStep
from nlp_lstm.training.step import TrainingStep

STOCKS: dict[str, Callable[[Any, str], StockTask]] = {
    "lm": stock_tasks.StockLanguageModel,
    "sentiment": stock_tasks.StockClassifier,
    "tagging": stock_tasks.StockTagger,
    "seq2seq": StockTranslator,
    "forecast": stock_tasks.StockForecaster,
    "frames": stock_tasks.StockClassifier,
    "transcribe": stock_tasks.StockTranscriber,
}
# Training sorts so many batches together by length.
_POOL = 16


@dataclass(frozen=True)
class Case:
    """A task's defaults, but for its sizes and `changes`. A round takes so many `batches`."""

    task: str
    steps: int
    batch: int
    hidden: int
    vocabulary: int = 0
    batches: int = 4
    changes: Sequence[str] = ()

    def __str__(self) -> str:
        sizes = f"{self.task} {self.steps}, {self.batch}, {self.hidden}"
        words = [f"{self.vocabulary:,} words"] if self.vocabulary else []
        return ", ".join([sizes, *words, *(change.removeprefix("model.") for change in self.changes)])

    @contextmanager
    def prepared(self) -> Iterator[tuple[Setup, list[Path], list[Any]]]:
        """With the files and the inputs of a test split."""
        sample = Sample(self.task, self.steps, self.vocabulary)
        settings = [f"data.batch_size={self.batch}", f"model.hidden_size={self.hidden}", *self.changes]
        if self.task in ("lm", "seq2seq"):
            settings.append(f"model.embedding_size={self.hidden}")
        with scratch() as folder:
            count = max(_POOL * self.batch, 2 * self.vocabulary // self.steps, 32)
            files, _ = sample.write(folder / "train", count, every_word=True)
            setup = Setup(*sample.settings(files), *settings)
            yield setup, *sample.write(folder / "test", self.batches * self.batch)


CRF, PLAIN = ["model.output=crf"], ["model.layer_norm=false"]
TRAINED = [
    Case("lm", 8, 4, 32, 100),
    Case("lm", 100, 64, 128, 100, 1, ["cell=gru"]),
    Case("lm", 20, 16, 64, 100_000, 1),
    Case("lm", 10, 16, 1500, 2000, 1),
    Case("sentiment", 30, 32, 64, 15_000),
    Case("sentiment", 400, 8, 128, 100_000, 2, ["model.pooling=mean"]),
    Case("tagging", 25, 32, 128, 8000),
    Case("tagging", 40, 8, 48, 500, 4, CRF),
    Case("seq2seq", 12, 32, 256, 4000, 2),
    Case("seq2seq", 30, 4, 64, 500, 2),
    Case("forecast", 96, 32, 64),
    Case("forecast", 720, 32, 256, 0, 1, ["cell=gru"]),
    Case("frames", 50, 16, 64),
    Case("frames", 2000, 2, 32, 0, 1, ["cell=rnn"]),
    Case("transcribe", 80, 16, 128, 0, 1),
    Case("transcribe", 120, 8, 200, 0, 1, PLAIN),
]
PREDICTED = [
    Case("lm", 25, 32, 200, 10_000),
    Case("lm", 8, 1, 64, 1000, 16),
    Case("sentiment", 30, 256, 64, 15_000),
    Case("sentiment", 12, 1, 64, 1000, 16),
    Case("tagging", 25, 32, 128, 8000, 8),
    Case("tagging", 15, 1, 128, 1000, 16, CRF),
    Case("seq2seq", 8, 16, 256, 4000, 1),
    Case("seq2seq", 8, 1, 128, 1000, 6),
    Case("forecast", 96, 256, 64, 0, 1),
    Case("frames", 50, 64, 64),
    Case("transcribe", 100, 4, 128, 0, 2),
]
EVALUATED = [
    Case("lm", 40, 32, 96, 30_000, 2),
    Case("sentiment", 300, 32, 64, 30_000, 2),
    Case("tagging", 25, 32, 128, 8000, 8, CRF),
    Case("seq2seq", 10, 32, 64, 1000, 1),
    Case("forecast", 96, 128, 64),
    Case("frames", 300, 16, 100, 0, 4, ["cell=peephole"]),
    Case("transcribe", 100, 32, 128, 0, 2, PLAIN),
]


def _stocks(ours: Any) -> dict[str, StockTask]:
    layers = [module for module in ours.modules() if isinstance(module, RecurrentStack)]
    choices = ["torch.nn"] if ours.name in ("lm", "forecast") else ways(layers[0])
    return {way: STOCKS[ours.name](ours, way).to(ours.device).eval() for way in choices}


def _check_loss(ours: Any, stocks: dict[str, StockTask], batches: list[Batch]) -> None:
    loss = float(sum_totals(ours, batches)["loss"])
    ready = [batch.to(ours.device) for batch in batches]
    # The scripted loop is the eager one, and would be optimised for this call.
    for way in stocks.keys() - {"TorchScript loop"}:
        np.testing.assert_allclose(
            stocks[way].evaluate(ready), loss, 1e-3, err_msg=f"The {way} model differs."
        )


def _same(ours: Any, stock: Any) -> bool:
    if isinstance(ours, dict):
        return all(_same(ours[key], stock[key]) for key in ours)
    return ours == stock if np.asarray(ours).dtype.kind == "U" else np.allclose(ours, stock, 1e-3, 1e-3)


def _packed(works: Mapping[str, Work], shown: bool) -> dict[str, Work]:
    return {"packed": works["torch.nn"]} if shown else {}


def train_row(
    bench: Bench, setup: Setup, ours: Any, count: int, test: list[Path], packed: bool = False
) -> Row:
    """Only our time includes making the batches. The rate is in tokens. `packed` shows that stock way too."""
    stocks, buckets = _stocks(ours), setup.data.training_batches(Shard(), seed=0)
    clip, optimizer = setup.config.trainer.gradient_clip_val, setup.build("optimizer")
    _check_loss(ours, stocks, list(islice(ours.read_for_evaluation(test, 4, DEFAULT_ENCODING), 1)))
    step = GraphedStep(TrainingStep(ours.train(), optimizer, dtype=DTYPES[bench.precision], clip_norm=clip))

    def batches() -> Iterator[Batch]:
        return (batch.to(bench.device) for batch in islice(buckets.epoch(0), count))

    def our_steps() -> None:
        state: Any = ()
        for batch in batches():
            state = step([batch], state)

    def stock_steps(stock: StockTask) -> Work:
        """Fused AdamW in a bare loop, which never reads a value back."""
        parameters = list(stock.train().parameters())
        adamw = torch.optim.AdamW(parameters, optimizer.lr, fused=True)

        def work() -> None:
            for batch in ready:
                adamw.zero_grad()
                with bench.autocast():
                    loss = stock.loss(batch) / batch.global_count
                loss.backward()
                nn.utils.clip_grad_norm_(parameters, clip)
                adamw.step()

        return work

    ready = list(batches())
    flops = 3 * sum(map(next(iter(stocks.values())).flops, ready))
    works = {way: stock_steps(stock) for way, stock in stocks.items()}
    row = bench.compare(our_steps, works, flops, **_packed(works, packed))
    return row | {"Ours a second": 1e3 * sum(batch.global_tokens for batch in ready) / row["Ours"]}


def predict_row(
    bench: Bench, ours: Any, inputs: list[Any], size: int, *stock_sizes: int, packed: bool = False
) -> Row:
    """The rate is in inputs."""
    stocks = _stocks(ours.eval())
    works: dict[str, Callable[[], Any]] = {}
    for way, stock in stocks.items():
        for other in (size, *stock_sizes):
            works[way if other == size else f"{way}, batch {other}"] = partial(stock.predict, inputs, other)
    if size == 1:
        works["torch.nn, no oneDNN"] = without_onednn(works["torch.nn"])
    answers = [record[stock.answer] for record in ours.predict(inputs, size)]
    for way in stocks:
        # Rounding can settle a near tie the other way.
        wrong = len(inputs) - sum(map(_same, answers, works[way]()))
        assert wrong <= 1 + len(inputs) // 50, f"{wrong} of the {way} model's {len(inputs)} answers differ."
    lengths, collate = stock.encode(inputs)
    flops = None if ours.name == "seq2seq" else stock.flops(collate(np.argsort(-lengths)))
    row = bench.compare(lambda: list(ours.predict(inputs, size)), works, flops, **_packed(works, packed))
    return row | {"Ours a second": 1e3 * len(inputs) / row["Ours"]}


def training(bench: Bench) -> Table:
    table = Table("Training steps (steps, batch, hidden; ms for a few batches)")
    for case in TRAINED:
        with case.prepared() as (setup, test, _):
            table.add(str(case), train_row(bench, setup, setup.model().to(bench.device), case.batches, test))
    return table.close()


def prediction(bench: Bench) -> Table:
    table = Table("`predict` from raw inputs, always in fp32 (steps, batch, hidden; ms for a few batches)")
    for case in PREDICTED:
        with case.prepared() as (setup, _, inputs):
            table.add(
                str(case), predict_row(bench.in_fp32, setup.model().to(bench.device), inputs, case.batch)
            )
    return table.close()


def evaluate_row(bench: Bench, ours: Any, files: list[Path], size: int) -> Row:
    stocks, batches = _stocks(ours.eval()), list(ours.read_for_evaluation(files, size, DEFAULT_ENCODING))
    _check_loss(ours, stocks, batches)
    ready = [batch.to(bench.device) for batch in batches]
    works = {way: partial(stock.evaluate, ready) for way, stock in stocks.items()}
    flops = sum(map(next(iter(stocks.values())).flops, ready))
    return bench.compare(lambda: ours.metrics(sum_totals(ours, batches)), works, flops)


def evaluation(bench: Bench) -> Table:
    table = Table(
        "`evaluate` from ready batches, always in fp32 (steps, batch, hidden; ms for a few batches)"
    )
    for case in EVALUATED:
        with case.prepared() as (setup, files, _):
            table.add(
                str(case), evaluate_row(bench.in_fp32, setup.model().to(bench.device), files, case.batch)
            )
    return table.close()


def real_sentiment(bench: Bench, data: Path) -> Table:
    table = Table("The default classifier (ms)")
    for name, batches, count in (("sst2/train.tsv", 40, 2048), ("imdb_sample/train.csv.gz", 6, 512)):
        setup = Setup("task=sentiment", f"data.train={data / name}")
        ours, label = setup.model().to(bench.device), Path(name).parent
        test = [data / name.replace("train", "test")]
        texts = list(islice(ours.read_for_prediction(data / name, DEFAULT_ENCODING), count))
        row = predict_row(bench.in_fp32, ours, texts, ours.prediction_batch_size, 32, packed=True)
        table.add(f"{label}, predicting {count:,} texts", row)
        table.add(
            f"{label}, {batches} training steps", train_row(bench, setup, ours, batches, test, packed=True)
        )
    return table.close()


def real_translation(bench: Bench, data: Path) -> Table:
    folder = data / "multi30k"
    settings = ["task=seq2seq", f"data.train=[{folder}/train.de,{folder}/train.en]", "data.val=none"]
    # Enough for translations of about the right length.
    steps, count, batches = (100, 256, 6) if bench.device.type == "cpu" else (450, 1000, 12)
    with trained(bench, *settings, f"trainer.max_steps={steps}") as run:
        ours = nlp_lstm.load(run.model, str(bench.device)).task
    texts = (folder / "test.de").read_text(encoding="utf-8").splitlines()[:count]
    table = Table("The default translator on Multi30k (ms)")
    table.add(
        f"Beam 5, {count:,} sentences", predict_row(bench.in_fp32, ours, texts, ours.prediction_batch_size)
    )
    test = [folder / "test.de", folder / "test.en"]
    table.add(f"{batches} training steps", train_row(bench, Setup(*settings), ours, batches, test))
    table.close()
    print(f"\nThe first {steps} steps through the command: {run.rate:,.0f} target tokens/s.")
    return table
