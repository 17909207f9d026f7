"""`TrainingStep` against the same step written with stock PyTorch."""

import copy
from dataclasses import astuple

import pytest
import torch
from torch import nn

from nlp_lstm.data.batch import Batch
from nlp_lstm.nn import TokenEmbedding
from nlp_lstm.tasks.base import Step
from nlp_lstm.training.optimizers import SGD, AdamW
from nlp_lstm.training.step import TrainingStep
from nlp_lstm.training.updates import Updates

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


class Regression(nn.Module):
    """As much of a task as a step uses. Its state is the sum of the inputs so far."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.norm, self.last = nn.Linear(5, 19), nn.LayerNorm(19), nn.Linear(19, 1)

    @property
    def device(self):
        return self.first.weight.device

    def step(self, batch, state):
        x = batch.tensors["x"]
        loss = (self.last(self.norm(self.first(x))).float().squeeze(1) - x.sum(1)).square().sum()
        totals = {"loss": loss.detach(), "count": x.new_full((), len(x))}
        return Step(loss, totals, (x.sum(0, keepdim=True) + (state[0] if state else 0),))


def batch_of(x, continues=False):
    return Batch({"x": x}, len(x), len(x), continues=continues)


def inputs(seed, device="cpu", rows=8):
    return torch.randn(rows, 5, generator=torch.Generator().manual_seed(seed)).to(device)


def assert_same_weights(left, right, **tolerance):
    torch.testing.assert_close(left.state_dict(), right.state_dict(), **tolerance)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("clip", [{}, {"clip_norm": 0.5}, {"clip_norm": 1e3}, {"clip_value": 0.1}])
@pytest.mark.parametrize("settings", [AdamW(0.01, 0.3), SGD(0.01, 0.3), SGD(0.01, 0.3, 0.9, nesterov=True)])
def test_steps_match_stock_pytorch(settings, clip, device):
    ours, stock = Regression().to(device), Regression().to(device)
    step = TrainingStep(ours, settings, **clip)
    groups = [
        {"params": [stock.first.weight, stock.last.weight], "weight_decay": 0.3},
        {"params": [stock.first.bias, stock.last.bias, *stock.norm.parameters()], "weight_decay": 0.0},
    ]
    if isinstance(settings, AdamW):
        optimizer = torch.optim.AdamW(groups)
    else:
        optimizer = torch.optim.SGD(groups, momentum=settings.momentum, nesterov=settings.nesterov)

    for number in range(1, 6):
        batch = batch_of(inputs(number, device))
        step.lr.fill_(0.01 / number)
        step([batch], ())

        for group in optimizer.param_groups:
            group["lr"] = 0.01 / number
        optimizer.zero_grad()
        loss = stock.step(batch, ()).objective
        (loss / 8).backward()
        norm = nn.utils.clip_grad_norm_(stock.parameters(), clip.get("clip_norm", 1e9))
        nn.utils.clip_grad_value_(stock.parameters(), clip.get("clip_value", 1e9))
        optimizer.step()

        clipped = float(norm > clip.get("clip_norm", 1e9))
        assert astuple(step.take_totals()) == pytest.approx(
            (1, loss.item(), 8, norm.item(), clipped), rel=1e-4
        )
    assert_same_weights(ours, stock)


class Words(nn.Module):
    """Two tables, of which one also scores the words."""

    device = torch.device("cpu")

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.tied, self.own = TokenEmbedding(4099, 65), TokenEmbedding(4099, 65)

    def step(self, batch, state):
        words = batch.tensors["x"]
        loss = ((self.tied(words) + self.own(words)) @ self.tied.weight.T / 20).logsumexp(1).sum()
        return Step(loss, {"loss": loss.detach(), "count": loss.new_full((), len(words))})


@pytest.mark.parametrize("settings", [AdamW(0.01, 0.3, eps=1e-4), SGD(0.1, 0.3, 0.9)])
def test_the_cpus_kernels_take_torchs_steps_on_any_threads(settings, set_threads, monkeypatch):
    def train(threads):
        set_threads(threads)
        step = TrainingStep(Words(), settings, clip_norm=0.1)
        # As after a resume in which the other table had been frozen.
        step.optimizer.state[step.task.own.weight].get("step", torch.zeros(())).fill_(500)
        for number in range(4):
            words = torch.tensor([number, 7, 7, 4098 - number])
            step([batch_of(words[:3]), batch_of(words[3:])], ())
        assert step.task.own.lookups is None
        return step.task

    ours = [train(1), train(3)]
    monkeypatch.setattr("nlp_lstm.training.step.CpuUpdates", lambda *arguments: Updates(*arguments[:2]))
    for each in ours:
        assert_same_weights(each, train(1))


def test_accumulation_weights_by_rows_not_by_batches():
    whole, split = Regression(), Regression()
    x = inputs(0)
    TrainingStep(whole, SGD(0.1))([batch_of(x)], ())
    TrainingStep(split, SGD(0.1))([batch_of(x[:1]), batch_of(x[1:])], ())
    assert_same_weights(whole, split)


def test_state_is_carried_only_into_a_batch_that_continues():
    step, x = TrainingStep(Regression(), SGD(0.01)), torch.ones(1, 5)
    state = step([batch_of(x), batch_of(x, continues=True)], (x * 100,))
    assert state[0].tolist() == [[2.0] * 5]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("poison", [float("nan"), float("inf")])
@pytest.mark.parametrize("clip", [{}, {"clip_norm": 0.5}, {"clip_value": 0.1}])
@pytest.mark.parametrize("settings", [AdamW(0.01, 0.1), SGD(0.01, 0.1, 0.9)])
def test_a_non_finite_step_leaves_no_trace(settings, clip, poison, device):
    hit, clean = (TrainingStep(Regression().to(device), settings, **clip) for _ in range(2))
    for seed in range(3):
        state = hit([batch_of(inputs(seed, device) * poison)], ())
        assert state[0].isfinite().all()
        for step in (hit, clean):
            step([batch_of(inputs(seed, device))], ())
    assert_same_weights(hit.task, clean.task, rtol=0, atol=0)
    assert hit.take_totals() == clean.take_totals()


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("clip", [{"clip_norm": 0.5}, {"clip_value": 0.1}])
def test_mixed_precision_takes_the_fp32_step_once_its_scale_fits(clip, dtype, device):
    mixed = TrainingStep(Regression().to(device), SGD(0.1), dtype=dtype, **clip)
    exact = TrainingStep(Regression().to(device), SGD(0.1), **clip)
    batch = batch_of(inputs(0, device))
    exact([batch], ())
    for _ in range(17):
        mixed([batch], ())
        if (totals := mixed.take_totals()).taken:
            break
    assert (mixed.loss_scale < 2**16) and (mixed.loss_scale > 1) == (dtype == torch.float16)
    assert totals.gradient_norm == pytest.approx(exact.take_totals().gradient_norm, rel=0.03)
    assert_same_weights(mixed.task, exact.task, rtol=0, atol=3e-3)


def test_the_loss_scale_doubles_after_a_long_run_of_finite_steps():
    step = TrainingStep(Regression(), SGD(0.01), dtype=torch.float16)
    step.loss_scale.fill_(4)
    step.steps_at_scale.fill_(1998)
    scales = []
    for seed in range(3):
        step([batch_of(inputs(seed))], ())
        scales.append(step.loss_scale.item())
    assert scales == [4, 8, 8]


def test_the_average_takes_its_share_of_each_step():
    step, seen = TrainingStep(Regression(), SGD(0.01), averaged=True), []
    for number in range(1, 5):
        step.average_share.fill_(1 / number)
        step([batch_of(inputs(number))], ())
        seen.append(copy.deepcopy(step.task.state_dict()))
    torch.testing.assert_close(step.average, {name: sum(s[name] for s in seen) / 4 for name in seen[0]})


@pytest.mark.gpu
@pytest.mark.parametrize("settings", [AdamW(0.01), SGD(0.01, momentum=0.9)])
def test_a_step_never_waits_for_the_gpu(settings):
    step = TrainingStep(Regression().cuda(), settings, dtype=torch.float16, clip_norm=1.0, averaged=True)
    batch = batch_of(inputs(0, "cuda"))
    step([batch], ())
    torch.cuda.set_sync_debug_mode("error")
    try:
        step.lr.fill_(0.001)
        step([batch], ())
    finally:
        torch.cuda.set_sync_debug_mode("default")
