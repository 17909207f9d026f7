"""Write a model's ONNX files into a folder, once they have been checked against the model."""

import copy
import json
import math
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from torch import Tensor

from nlp_lstm.data.staging import staged_folder
from nlp_lstm.errors import UserError
from nlp_lstm.inference.export.exporter import Comparison, Exporter
from nlp_lstm.inference.export.graph import OPSET
from nlp_lstm.tasks.base import Task
from nlp_lstm.tasks.saved import own_weights

DESCRIPTION_FILE = "export.json"
_VERSION_KEY = "export_format_version"
# The largest difference from the model, as a share of the value where that is above 1.
_TOLERANCE = 1e-4
# For int8: the difference's root mean square, as a share of the output's. More is a model that it has broken.
_INT8_TOLERANCE = 0.2
# The lengths of the rows of each batch that is checked.
_CHECKED_BATCHES = ([1], [9], [6, 6], [37, 20, 20, 7, 2, 1, 1])
# An ONNX file is one protocol buffer.
_MOST_BYTES = 2**31 - 2**24

_EXPORTERS = {
    "lm": "LanguageExporter",
    "sentiment": "ClassifierExporter",
    "tagging": "TaggerExporter",
    "seq2seq": "TranslatorExporter",
    "forecast": "ForecasterExporter",
    "frames": "FrameClassifierExporter",
    "transcribe": "TranscriberExporter",
    "captioning": "CaptionerExporter",
}


def export(task: Task, out: Path, int8: bool = False) -> dict[str, Any]:
    """Write the folder `out`, and return what its description file holds. A failure leaves `out` as it was."""
    if task.name not in _EXPORTERS:
        raise UserError(f"A {task.name} model cannot be exported. These can: {', '.join(_EXPORTERS)}.")
    if sum(weight.nbytes for weight in own_weights(task).values()) > _MOST_BYTES:
        raise UserError("This model's weights take more than the 2 GB that an ONNX file can hold.")
    task = task if task.device.type == "cpu" else copy.deepcopy(task).cpu()
    exporter: Exporter = getattr(import_module(f"{__package__}.{task.name}"), _EXPORTERS[task.name])(task)
    out = out.resolve()
    try:
        _check_replaceable(out)
        with task.evaluating(), staged_folder(out) as staging:
            # fp32 first in any case: only it is exact enough to show that the graphs are right.
            graphs = _write(exporter, staging, int8=False)
            check = {"largest_difference": _check_exact(_compare(exporter, staging, graphs))}
            if int8:
                graphs = _write(exporter, staging, int8=True)
                check["int8_relative_error"] = _check_near(_compare(exporter, staging, graphs))
            task.save_assets(staging)
            description = {
                _VERSION_KEY: 1,
                "task": task.name,
                "precision": "int8" if int8 else "fp32",
                "opset": OPSET,
                "files": sorted([DESCRIPTION_FILE, *(path.name for path in staging.iterdir())]),
                "graphs": {f"{name}.onnx": signature for name, signature in graphs.items()},
                **exporter.facts(),
                "check": check,
            }
            (staging / DESCRIPTION_FILE).write_text(
                json.dumps(description, indent=2) + "\n", encoding="utf-8"
            )
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from error
    return description


def _check_replaceable(out: Path) -> None:
    if not out.exists():
        return
    if not out.is_dir():
        raise UserError(f"{out} is a file. An export is a folder: name a new one.")
    if out.samefile("."):
        raise UserError(
            f"An export replaces its whole folder, so it cannot be the current one. Try {out / 'onnx'}."
        )
    try:
        earlier = json.loads((out / DESCRIPTION_FILE).read_text(encoding="utf-8"))
        own = set(earlier["files"]) if _VERSION_KEY in earlier else set()
    except (OSError, KeyError, TypeError, ValueError):
        own = set()
    if foreign := sorted(path.name for path in out.iterdir() if path.name not in own):
        raise UserError(
            f"{out} holds {foreign[0]}, which no export wrote, and will not be replaced. Name a new folder."
        )


def _write(exporter: Exporter, folder: Path, int8: bool) -> dict[str, Any]:
    """Write the graphs, and return each one's inputs and outputs."""
    signatures = {}
    for name, graph in exporter.graphs(int8).items():
        model = graph.finish(name)
        (folder / f"{name}.onnx").write_bytes(model.SerializeToString())
        signatures[name] = {"inputs": _describe(model.graph.input), "outputs": _describe(model.graph.output)}
    return signatures


def _describe(values: Any) -> dict[str, str]:
    described = {}
    for value in values:
        tensor = value.type.tensor_type
        sizes = ", ".join(size.dim_param or str(size.dim_value) for size in tensor.shape.dim)
        described[value.name] = f"{onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)}[{sizes}]"
    return described


def _compare(exporter: Exporter, folder: Path, graphs: Mapping[str, Any]) -> list[Comparison]:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Its idle threads would spin against torch's.
    sessions = {
        name: onnxruntime.InferenceSession(folder / f"{name}.onnx", options, ["CPUExecutionProvider"])
        for name in graphs
    }

    def run(name: str, inputs: Mapping[str, Tensor]) -> dict[str, Tensor]:
        outputs = sessions[name].run(None, {key: value.contiguous().numpy() for key, value in inputs.items()})
        return dict(zip(graphs[name]["outputs"], map(torch.from_numpy, outputs), strict=True))

    random = np.random.default_rng(0)
    by_name: dict[str, list[Tensor]] = {}
    for lengths in _CHECKED_BATCHES:
        for name, found, expected in exporter.compare(run, lengths, random):
            by_name.setdefault(name, []).append(torch.stack([found, expected]).flatten(1).double())
    return [(name, *torch.cat(pairs, 1).unbind()) for name, pairs in by_name.items()]  # type: ignore[misc]


def _check_exact(comparisons: list[Comparison]) -> float:
    differences = {
        name: float(((found - expected).abs() / expected.abs().clamp(min=1)).max())
        for name, found, expected in comparisons
    }
    return _within(_TOLERANCE, differences, "")


def _check_near(comparisons: list[Comparison]) -> float:
    errors = {
        name: float((found - expected).norm() / expected.norm().clamp(min=1))
        for name, found, expected in comparisons
    }
    return _within(_INT8_TOLERANCE, errors, " Export it without int8.")


def _within(tolerance: float, differences: Mapping[str, float], advice: str) -> float:
    for name, difference in differences.items():
        if difference > tolerance or math.isnan(difference):
            raise UserError(
                f"Nothing was written: in ONNX Runtime, the output {name!r} differs from the model's by "
                f"{difference:.2g}, and {tolerance:g} is allowed.{advice}"
            )
    return max(differences.values())
