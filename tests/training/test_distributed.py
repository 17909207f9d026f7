"""Several CPU ranks, on this machine's loopback. scripts/check_training.py runs the long forms."""

import errno
import os
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest import mock

import pytest
import torch

from nlp_lstm.tasks.lm import LanguageModel
from scripts.checks.events import signal_in_evaluation, signal_in_step
from scripts.checks.exactness import check_accumulation_agrees, check_ranks_agree, check_resuming
from scripts.checks.forks import train as train_on
from scripts.checks.runs import Run
from scripts.checks.tasks import CASES, TWENTY_PLAIN_STEPS


@pytest.fixture
def plain_lm(tmp_path):
    return [*CASES["lm"].small_run(tmp_path, dropout=0), *TWENTY_PLAIN_STEPS, "data.batch_size=5"]


@pytest.mark.parametrize("name", CASES)
def test_any_number_of_ranks_takes_the_same_steps(tmp_path, name):
    """Three validation rows leave one of four ranks none, and seven test rows do not divide evenly."""
    check_ranks_agree(tmp_path, CASES[name], [4], accumulate=2)


@pytest.mark.parametrize(
    "name", [name for name, case in CASES.items() if case.has_rows and case.has_examples]
)
def test_two_accumulating_ranks_equal_one_large_batch(tmp_path, name):
    check_accumulation_agrees(tmp_path, CASES[name], [2], val_rows=1)
    assert Run(tmp_path / "2").metrics.get("test/bleu") != 0, "Two zeros would agree whatever was scored."


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.task != "lm"])
def test_every_task_resumes_exactly(tmp_path, name):
    assert check_resuming(tmp_path, CASES[name], ranks=1, batches=1) == 2


def test_two_ranks_stopped_at_every_step_equal_an_unbroken_run(tmp_path):
    assert check_resuming(tmp_path, CASES["lm"], ranks=2, batches=2) == 4


def test_a_run_resumes_on_other_numbers_of_ranks_from_an_epoch_or_a_validation(plain_lm, tmp_path):
    resume = partial(train_on, tmp_path / "run", [*plain_lm, "resume=true"])
    assert resume(3, {2: partial(signal_in_step, 2)}, [143] * 3).saved_step == 2
    stopped = resume(2, {0: signal_in_evaluation}, [143] * 2)
    assert (stopped.saved_step, stopped.series("val/loss")) == (10, {})
    resume(1).assert_agrees(train_on(tmp_path / "one", plain_lm))


def without_shared_memory():
    return mock.patch.object(os, "posix_fallocate", create=True, side_effect=OSError(errno.ENOSPC, "Full"))


@contextmanager
def noting_random_draws(path):
    step = LanguageModel.step

    def noting(model, *arguments):
        if model.training:
            with path.open("a") as file:
                print(torch.rand(()).item(), torch.get_num_threads(), file=file)
        return step(model, *arguments)

    with mock.patch.object(LanguageModel, "step", noting), mock.patch.dict(os.environ):
        del os.environ["OMP_NUM_THREADS"]
        with mock.patch("os.sched_getaffinity", return_value=set(range(5)), create=True):
            yield


def test_ranks_divide_the_cores_and_draw_other_numbers_at_every_step(plain_lm, tmp_path):
    paths = [tmp_path / f"{rank}.txt" for rank in range(2)]
    contexts = {rank: partial(noting_random_draws, path) for rank, path in enumerate(paths)}
    train_on(tmp_path / "run", [*plain_lm, "trainer.max_steps=3"], 2, contexts)
    draws, threads = zip(
        *(line.split() for path in paths for line in path.read_text().splitlines()), strict=True
    )
    assert len(set(draws)) == 6 and set(threads) == {"2"}


@contextmanager
def forbidding_large_sends():
    all_reduce = torch.distributed.all_reduce

    def watched(tensor, *arguments):
        assert tensor.numel() < 10
        all_reduce(tensor, *arguments)

    with mock.patch("torch.distributed.all_reduce", watched):
        yield


@pytest.mark.skipif(not Path("/dev/shm").is_dir(), reason="needs shared memory")
def test_gloo_gives_the_same_sums_where_shared_memory_is_short(plain_lm, tmp_path):
    shared = train_on(tmp_path / "shared", plain_lm, 2, {0: forbidding_large_sends})
    train_on(tmp_path / "sent", plain_lm, 2, {0: without_shared_memory}).assert_identical(shared)


def test_ranks_diverge_together(plain_lm, tmp_path):
    run = train_on(tmp_path / "run", [*plain_lm, "optimizer.lr=1e6"], 2, exit_codes=[1, 1])
    assert run.messages.count("Training diverged") == 1


@contextmanager
def expecting_nccl():
    with mock.patch(
        "torch.distributed.init_process_group", wraps=torch.distributed.init_process_group
    ) as init:
        try:
            yield
        finally:
            assert init.call_args.args[0] == "nccl"


@pytest.mark.gpu
@pytest.mark.parametrize("name", CASES)
def test_all_gpus_over_nccl_take_the_same_steps_as_one_without(tmp_path, name):
    """With a single GPU, `strategy=ddp` still sends every gradient through NCCL."""
    count = torch.cuda.device_count()
    settings = [*CASES[name].small_run(tmp_path, dropout=0), *TWENTY_PLAIN_STEPS, "trainer.accelerator=gpu"]
    settings.append(f"data.batch_size={2 * count + 3}")
    with mock.patch.dict(os.environ, NVIDIA_TF32_OVERRIDE="0"):  # Its rounding would hide a small fault.
        one = train_on(tmp_path / "one", settings)
        resume = partial(
            train_on, tmp_path / "all", [*settings, "trainer.strategy=ddp", "resume=true"], count
        )
        resume({count - 1: partial(signal_in_step, 2)}, [143] * count)
        resume(dict.fromkeys(range(count), expecting_nccl)).assert_agrees(one)
