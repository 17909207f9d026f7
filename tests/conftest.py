"""Set-up for every test. It must import without Hydra, datasets or wandb, as the layers do."""

import os
import random
from pathlib import Path
from typing import NamedTuple

import pytest
import torch

ROOT = Path(__file__).resolve().parent.parent

if not torch.cuda.is_available():
    # Triton's kernels then run on CPU tensors. It reads this when they are first imported.
    os.environ["TRITON_INTERPRET"] = "1"


def pytest_collection_modifyitems(items):
    if not torch.cuda.is_available():
        for item in items:
            if item.get_closest_marker("gpu"):
                item.add_marker(pytest.mark.skip(reason="needs a CUDA device"))


@pytest.fixture(scope="session", autouse=True)
def private_folders(tmp_path_factory):
    """Keep the tests out of the user's caches and wandb account."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLP_LSTM_CACHE", str(tmp_path_factory.mktemp("cache")))
        for name in [name for name in os.environ if name.startswith("WANDB_")]:
            patch.delenv(name)
        for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
            patch.setenv(name, str(tmp_path_factory.mktemp("wandb")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        yield


class Target(NamedTuple):
    backend: str
    device: str


@pytest.fixture(
    params=[
        pytest.param(Target("numba", "cpu"), id="numba"),
        pytest.param(Target("triton", "cpu"), id="interpreted"),
        pytest.param(Target("triton", "cuda"), id="triton", marks=pytest.mark.gpu),
    ]
)
def fused(request):
    """Each fused backend, with the device for its tensors."""
    if request.param.backend == "triton":
        pytest.importorskip("triton")
        if request.param.device == "cpu" and torch.cuda.is_available():
            pytest.skip("Triton compiles for the GPU here")
    return request.param


@pytest.fixture(scope="session")
def tiny_corpus(tmp_path_factory):
    """A folder with train.txt, val.txt and test.txt, in a language that a tiny model soon learns."""
    folder = tmp_path_factory.mktemp("corpus")
    generator = random.Random(0)
    phrases = [
        "the cat sat on the mat",
        "a dog ran to a log",
        "we saw",
        "it rains all day and all night long",
    ]
    for name, lines in (("train", 120), ("val", 20), ("test", 20)):
        text = "".join(f"{generator.choice(phrases)}\n" for _ in range(lines))
        (folder / f"{name}.txt").write_text(text)
    return folder


@pytest.fixture(scope="session")
def tiny_lm(tiny_corpus):
    """Arguments of the training command for a language model that trains in a fraction of a second."""
    return [
        "task=lm",
        "tokenizer=whitespace",
        *(f"data.{split}={tiny_corpus / split}.txt" for split in ("train", "val", "test")),
        "data.batch_size=5",
        "data.bptt=24",
        "model.embedding_size=16",
        "model.hidden_size=16",
        "optimizer.lr=0.02",
        "trainer.max_epochs=2",
        "trainer.accelerator=cpu",
        "trainer.precision=32-true",
        "logger=none",
        "logger.plots=false",
    ]


@pytest.fixture
def train_command():
    """The training command, run in this process. It returns the exit code."""
    from nlp_lstm.cli.train import main

    return lambda *arguments: main([str(argument) for argument in arguments], ROOT / "conf")


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
