"""Imported by the process that ranks are forked from, so that each need not import torch and load kernels."""

import atexit
import gc
import importlib

import datasets  # noqa: F401
import torch
import torch._dynamo  # An optimizer's first step would import it.

import nlp_lstm.cli.training_run  # noqa: F401
from nlp_lstm.cli.overrides import compose
from nlp_lstm.nn import LSTM, linear_cross_entropy

from .forks import ROOT
from .tasks import TASKS

for task in TASKS:
    importlib.import_module(compose([f"task={task}"], ROOT / "conf").data._target_.rpartition(".")[0])

output = LSTM(4, 4, backend="numba")(torch.zeros(2, 1, 4))[0].flatten(0, 1)
weight, bias = torch.zeros(4, 4, requires_grad=True), torch.zeros(4, requires_grad=True)
linear_cross_entropy(output, weight, bias, torch.zeros(2, dtype=torch.int64)).backward()

# Collecting these objects would make every rank copy the pages that they lie on.
gc.freeze()
atexit.register(gc.unfreeze)
