"""Using a trained model: generation, the time to a first answer, and what an int8 export gains and costs."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import nlp_lstm
from benchmarks.command import ROOT, trained
from benchmarks.timing import Bench, Table
from nlp_lstm.data.labelled_sources import Columns, LabelledFiles
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings, Reader

# Layers, width and vocabulary.
SIZES = ((1, 256, 65), (2, 200, 65), (2, 650, 65), (1, 256, 8000), (2, 200, 10_000), (2, 650, 10_000))
TOKENS, TEMPERATURE = 200, 0.8
TASKS = ("lm", "sentiment", "tagging", "seq2seq")
# The rows of a batch for an export, and how many batches are timed.
BATCH_SIZES, TIMED_BATCHES = (1, 32), 8


class StockSampler(nn.Module):
    """The same weights in a bare loop, which keeps its token on the device and does not decode it."""

    def __init__(self, ours: LanguageModel) -> None:
        super().__init__()
        network, width = ours.network, ours.settings.hidden_size
        reader = network.readers[0]
        assert isinstance(reader, Reader)
        self.table = network.embedding.weight.detach() * network.embedding_scale
        self.lstm = nn.LSTM(width, width, ours.settings.num_layers, device=ours.device)
        self.lstm.load_state_dict(reader.recurrent.state_dict())
        self.norm, self.weight, self.bias = reader.norm, network.output_weight, network.output_bias
        self.first = torch.tensor([[ours.tokenizer.line_end]], device=ours.device)
        self.bias.data[ours.tokenizer.unknown] = -1e4

    @torch.inference_mode()
    def forward(self, onednn: bool, greedy: bool = False) -> list[int]:
        token, state, drawn = self.first, None, []
        with torch.backends.mkldnn.flags(enabled=onednn, allow_tf32=None):
            for _ in range(TOKENS):
                output, state = self.lstm(functional.embedding(token, self.table), state)
                logits = functional.linear(self.norm(output[0]), self.weight, self.bias)
                token = logits.argmax(1, True) if greedy else (logits / TEMPERATURE).softmax(1).multinomial(1)
                drawn.append(token)
        return torch.cat(drawn).flatten().tolist()


def generation(bench: Bench) -> None:
    table = Table(f"Generating {TOKENS} tokens at batch 1, in fp32 (tokens a second)")
    for layers, width, vocabulary in SIZES:
        words = " ".join(map(str, range(vocabulary - 2)))
        tokenizer = Tokenizer.fit(TokenizerSettings("whitespace"), [words])
        settings = LanguageModelSettings(width, width, layers)
        ours = LanguageModel(tokenizer, settings, orthogonal=False).to(bench.device).eval()
        stock = StockSampler(ours).eval()
        if ours.generate("", TOKENS, Sampling(0))[:50] != tokenizer.decode(stock(False, greedy=True))[:50]:
            raise AssertionError("The two models differ.")
        # oneDNN lays out the weights again at every call, so the stock loop is also tried without it.
        stocks = {"Stock": partial(stock, True), "Stock, no oneDNN": partial(stock, False)}
        times = bench.race({"Ours": partial(ours.generate, "", TOKENS, Sampling(TEMPERATURE)), **stocks})
        rates = {name: 1e3 * TOKENS / milliseconds for name, milliseconds in times.items()}
        ratio = rates["Ours"] / max(rates[name] for name in stocks)
        table.add(f"{layers} x {width}, {vocabulary:,} words", {**rates, "x the faster stock": ratio})
    table.close()


def start(bench: Bench) -> None:
    """On each task's default model, with the kernels that its training left on disk."""
    with ExitStack() as stack:
        runs = {task: trained(bench, f"task={task}", "trainer.max_steps=3", "logger=none") for task in TASKS}
        time_starts(bench, {task: stack.enter_context(run)[0] for task, run in runs.items()})


def time_starts(bench: Bench, models: Mapping[str, Path]) -> None:
    def python(*arguments: object) -> Callable[[], object]:
        command = [sys.executable, *map(str, arguments)]
        return partial(
            subprocess.run, command, input=b"a fine film", capture_output=True, check=True, cwd=ROOT
        )

    command = ("-m", "nlp_lstm.cli.main")
    script = "import sys, nlp_lstm; nlp_lstm.load(*sys.argv[1:]).predict(['a fine film'])"
    contenders = {"`import torch`": python("-c", "import torch"), "`--help`": python(*command, "--help")}
    for task, model in models.items():
        contenders[f"`predict`, {task}"] = python(*command, "predict", model, "--device", bench.device)
        contenders[f"From Python, {task}"] = python("-c", script, model, bench.device)
    table, times = Table("From the start of a process to its end (seconds)"), bench.race(contenders)
    for name, milliseconds in times.items():
        table.add(
            name, {"Time": milliseconds / 1e3, "Past torch": (milliseconds - times["`import torch`"]) / 1e3}
        )


def exports(bench: Bench, data: Path) -> None:
    """The default classifier on SST-2, and one epoch of `ptb_small`."""
    sst2 = ("task=sentiment", *(f"data.{split}={data}/sst2/{split}.tsv" for split in ("train", "val")))
    ptb = ("experiment=ptb_small", *(f"data.{split}={data}/ptb/{split}.txt" for split in ("train", "val")))
    with trained(bench, *sst2) as (classifier, _), trained(bench, *ptb, "trainer.max_epochs=1") as (lm, _):
        compare_exports(bench, data, classifier, lm)


def compare_exports(bench: Bench, data: Path, classifier: Path, lm: Path) -> None:
    table = Table("ONNX Runtime on a CPU: the test split's quality, and thousands of tokens a second")
    examples = LabelledFiles([data / "sst2/test.tsv"], DEFAULT_ENCODING).read(Columns()).examples
    model = nlp_lstm.load(classifier)
    task: Any = model.task
    rows = task.tokenizer.encode_batch([example.text for example in examples])
    labels = [task.labels.id(example.label, example.place) for example in examples]

    def right(logits: np.ndarray, index: int) -> float:
        return logits.argmax() == labels[index]

    for name, figures in _measure(bench, model, rows, right).items():
        table.add(f"SST-2 accuracy (%), {name}", figures | {"Quality": 100 * figures["Quality"] / len(rows)})

    model = nlp_lstm.load(lm)
    task = model.task
    lines = task.tokenizer.encode_batch([f"\n{line}\n" for line in model.read_inputs(data / "ptb/test.txt")])

    def nats(logits: np.ndarray, index: int) -> float:
        targets = torch.tensor(lines[index][1:])
        return functional.cross_entropy(
            torch.from_numpy(logits[: len(targets)]), targets, reduction="sum"
        ).item()

    rows = [line[:-1] for line in lines]
    for name, figures in _measure(bench, model, rows, nats).items():
        perplexity = np.exp(figures["Quality"] / sum(map(len, rows)))
        table.add(f"PTB perplexity by line, {name}", figures | {"Quality": perplexity})


def _measure(
    bench: Bench, model: Any, rows: list[list[int]], score: Callable[[np.ndarray, int], float]
) -> dict[str, dict[str, float]]:
    """For each precision: its size, the sum of the rows' scores in batches of like length, and its speeds."""
    import onnxruntime  # From the export extra, which the other parts do not need.

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")  # The sessions take turns.
    sessions, figures = {}, {}
    for name in ("fp32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            model.export(folder, int8=name == "int8")
            content = Path(folder, "model.onnx").read_bytes()
        sessions[name], figures[name] = (
            onnxruntime.InferenceSession(content, options),
            {"MB": len(content) / 1e6},
        )

    def inputs(chosen: np.ndarray) -> dict[str, np.ndarray]:
        lengths = np.array([len(rows[index]) for index in chosen])
        tokens = np.array([rows[index] + [0] * (lengths.max() - len(rows[index])) for index in chosen])
        states = sessions["fp32"].get_inputs()[2:]
        blank = {part.name: np.zeros((len(chosen), *part.shape[1:]), np.float32) for part in states}
        return {"tokens": tokens, "lengths": lengths, **blank}

    def run(name: str, batches: list[dict[str, np.ndarray]]) -> list[np.ndarray]:
        return [sessions[name].run(["logits"], batch)[0] for batch in batches]

    order = np.argsort([len(row) for row in rows])
    for size in BATCH_SIZES:
        groups = np.split(order, range(size, len(order), size))
        timed = [inputs(group) for group in groups[len(groups) // 2 :][:TIMED_BATCHES]]
        for name, milliseconds in bench.race({name: partial(run, name, timed) for name in sessions}).items():
            figures[name][f"Batch {size}"] = sum(batch["lengths"].sum() for batch in timed) / milliseconds
    for name in sessions:
        scores = (map(score, run(name, [inputs(group)])[0], group) for group in groups)
        figures[name]["Quality"] = float(sum(map(sum, scores)))
    return figures
