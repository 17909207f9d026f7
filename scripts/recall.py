"""Train each cell on delayed recall at each delay, with and without chrono, and draw the test accuracy."""

import argparse
import json
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import mean

import yaml
from matplotlib.figure import Figure

from nlp_lstm.cli import train
from nlp_lstm.data.generated_recall import CUES
from nlp_lstm.training.run_folder import RunFolder

_CONF = Path(__file__).resolve().parents[1] / "conf"
# The folder of each panel's runs, with its title and settings.
_PANELS = {
    "chrono": ("Chrono initialisation", []),
    "plain": ("Default gates (forget bias 1)", ["model.chrono=null"]),
}
# Hollow markers of different shapes stay visible where the lines coincide.
_MARKERS = "v^sDo"

# Accuracy by cell, then by delay.
Curves = dict[str, dict[int, float]]


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "settings", nargs="*", metavar="KEY=VALUE", help="as for train.py; seed=1,2,3 draws their mean"
    )
    parser.add_argument("--cells", default="rnn,gru,lstm1997,lstm", help="default: %(default)s")
    parser.add_argument("--delays", default="10,20,50,100,200,500", help="default: %(default)s")
    parser.add_argument("--folder", type=Path, default="runs/recall", help="default: %(default)s")
    options = parser.parse_intermixed_args(argv)
    grid = ["-m", "experiment=recall", f"cell={options.cells}", f"data.preset.delay={options.delays}"]
    panels = {}
    for name, (title, settings) in _PANELS.items():
        folder = options.folder / name
        if code := train.main(
            [*grid, "logger=none", *settings, *options.settings, f"run_dir={folder}"], _CONF
        ):
            return code
        panels[title] = read_curves(folder)
    picture = options.folder / "recall.png"
    draw(panels).savefig(picture, dpi=100, pil_kwargs={"optimize": True})
    print(f"The picture is in {picture}")
    return 0


def read_curves(folder: Path) -> Curves:
    """The test accuracy of every finished run in a grid's folder. Runs that share a point give their mean."""
    points = defaultdict(list)
    for run in map(RunFolder, folder.iterdir()):
        if run.metrics.exists():
            config = yaml.safe_load(run.config.read_text(encoding="utf-8"))
            point = config["model"]["cell"], config["data"]["preset"]["delay"]
            points[point].append(json.loads(run.metrics.read_text())["test/accuracy"])
    curves: Curves = defaultdict(dict)
    for (cell, delay), accuracies in sorted(points.items()):
        curves[cell][delay] = mean(accuracies)
    return curves


def draw(panels: Mapping[str, Curves]) -> Figure:
    figure = Figure(figsize=(4.3 * len(panels), 3.4), layout="constrained")
    row = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    for axes, (title, curves) in zip(row, panels.items(), strict=True):
        for (cell, curve), marker in zip(curves.items(), _MARKERS, strict=False):
            percent = [100 * accuracy for accuracy in curve.values()]
            axes.plot(list(curve), percent, label=cell, marker=marker, markersize=8, fillstyle="none")
        axes.axhline(100 / len(CUES), label="chance", color="grey", linestyle=":")
        axes.set(title=title, xlabel="delay (steps)", xscale="log", ylim=(0, 105))
        delays = sorted({delay for curve in curves.values() for delay in curve})
        axes.set_xticks(delays, map(str, delays))
        axes.minorticks_off()
        axes.grid(alpha=0.25)
    row[0].set_ylabel("test accuracy (%)")
    figure.legend(*row[0].get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure


if __name__ == "__main__":
    sys.exit(main())
