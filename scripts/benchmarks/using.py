"""Using a trained model: generation, the time to a first answer, and what an int8 export gains and costs."""

import compileall
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional

import nlp_lstm
from benchmarks.command import ROOT, trained
from benchmarks.generated import Sample, Setup, scratch
from benchmarks.timing import Bench, Table, Work, without_onednn
from nlp_lstm import model_folder
from nlp_lstm.data.labelled_sources import Columns, LabelledFiles
from nlp_lstm.data.text_files import DEFAULT_ENCODING
from nlp_lstm.data.tokenizer import Tokenizer, TokenizerSettings
from nlp_lstm.decoding.sampling import Sampling
from nlp_lstm.tasks.lm import LanguageModel
from nlp_lstm.tasks.lm_network import LanguageModelSettings, Reader

# Layers, width and vocabulary.
SIZES = ((1, 256, 65), (2, 200, 65), (2, 650, 65), (1, 256, 8000), (2, 200, 10_000), (2, 650, 10_000))
TOKENS, TEMPERATURE = 200, 0.8
# The steps that each task's start reads, and the least that a stock script could do in its place.
STARTS = {
    "lm": 20,
    "sentiment": 20,
    "tagging": 20,
    "seq2seq": 10,
    "forecast": 96,
    "frames": 50,
    "transcribe": 50,
}
STOCK_START = "import torch; torch.inference_mode()(torch.nn.LSTM(64, 64))(torch.zeros(20, 64))"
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
    def forward(self, greedy: bool = False) -> list[int]:
        token, state, drawn = self.first, None, []
        for _ in range(TOKENS):
            output, state = self.lstm(functional.embedding(token, self.table), state)
            logits = functional.linear(self.norm(output[0]), self.weight, self.bias)
            token = logits.argmax(1, True) if greedy else (logits / TEMPERATURE).softmax(1).multinomial(1)
            drawn.append(token)
        return torch.cat(drawn).flatten().tolist()


def generation(bench: Bench) -> Table:
    table = Table(f"Generating {TOKENS} tokens at batch 1, always in fp32 (ms)")
    for layers, width, vocabulary in SIZES:
        words = " ".join(map(str, range(vocabulary - 2)))
        tokenizer = Tokenizer.fit(TokenizerSettings("whitespace"), [words])
        settings = LanguageModelSettings(width, width, layers)
        ours = LanguageModel(tokenizer, settings, orthogonal=False).to(bench.device).eval()
        stock = StockSampler(ours).eval()
        if ours.generate("", TOKENS, Sampling(0))[:50] != tokenizer.decode(stock(greedy=True))[:50]:
            raise AssertionError("The two models differ.")
        flops = 2 * TOKENS * width * (8 * layers * width + vocabulary)
        stocks: dict[str, Work] = {"torch.nn": stock, "torch.nn, no oneDNN": without_onednn(stock)}
        row = bench.in_fp32.compare(partial(ours.generate, "", TOKENS, Sampling(TEMPERATURE)), stocks, flops)
        table.add(
            f"{layers} x {width}, {vocabulary:,} words", row | {"Our tokens/s": 1e3 * TOKENS / row["Ours"]}
        )
    return table.close()


def _python(*arguments: object) -> Work:
    return partial(
        subprocess.run, [sys.executable, *map(str, arguments)], capture_output=True, check=True, cwd=ROOT
    )


def start(bench: Bench) -> Table:
    """`predict` on one input with each task's default model. The first, untimed run leaves the kernels on disk."""
    # An installation has bytecode, as torch does here, but a checkout may have been told to write none.
    compileall.compile_dir(Path(nlp_lstm.__file__).parent, quiet=1)
    command, contenders = ("-m", "nlp_lstm.cli.main"), {}
    with scratch() as folder:
        for task, steps in STARTS.items():
            sample, model = Sample(task, steps, 1000), folder / f"{task}-model"
            files, _ = sample.write(folder / f"{task}-train", 128)
            model_folder.save(Setup(*sample.settings(files)).model(), model)
            (file, *_), _ = sample.write(folder / f"{task}-input", 1)
            contenders[task] = _python(*command, "predict", model, file, "--device", bench.device)
        times = bench.race({**contenders, "Stock": _python("-c", STOCK_START)})
    table = Table("From the start of a process to its end, beside one that only calls an `nn.LSTM` (ms)")
    for task in STARTS:
        row = {"Ours": times[task], "Stock": times["Stock"], "x stock": times["Stock"] / times[task]}
        table.add(f"`predict`, {task}", row)
    return table.close()


def exports(bench: Bench, data: Path) -> None:
    """The default classifier on SST-2, and `ptb_small` after a few hundred steps."""
    sst2 = ("task=sentiment", *(f"data.{split}={data}/sst2/{split}.tsv" for split in ("train", "val")))
    ptb = ("experiment=ptb_small", *(f"data.{split}={data}/ptb/{split}.txt" for split in ("train", "val")))
    quiet = ("logger=none", "logger.plots=false")
    with (
        trained(bench, *sst2, *quiet) as classifier,
        trained(bench, *ptb, *quiet, "trainer.max_steps=250") as lm,
    ):
        compare_exports(bench, data, classifier.model, lm.model)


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
