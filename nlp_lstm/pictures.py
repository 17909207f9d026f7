"""Drawing, to PNG bytes. It uses no window and no pyplot, and labels are never read as mathematics."""

import io
import math
import threading
import unicodedata
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import matplotlib.style
import numpy as np
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from nlp_lstm.tasks.exhibits import HeatMap, LinePlot, Picture

_FONT = "DejaVu Sans"
_STYLE = {
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titley": 1.0,  # Finding a free place for each title takes as long as drawing.
    "axes.formatter.useoffset": False,
    "figure.dpi": 110,
    "text.parse_math": False,
}
# matplotlib's style and fonts are shared by the whole process.
_DRAWING = threading.RLock()
_LONGEST_LABEL = 30
# In inches: the room of one label beside another, of a character along one, and of a cell with a number in it.
_LINE, _CHARACTER, _CELL = 0.19, 0.075, 0.45
_MOST_NUMBERED_COLUMNS = 20
# In inches: a line plot, the room for its numbers, and its height with its titles.
_PLOT_WIDTH, _PLOT_HEIGHT, _PLOT_LEFT, _PLOT_ROOM = 8.0, 1.6, 0.8, 2.45


def draw_curves(history: Sequence[Mapping[str, float]], metrics: Sequence[str], best_step: int) -> bytes:
    """A panel for each metric, with a line for each split that has it in the history."""
    with _styled([]):
        figure = Figure(figsize=(5 * len(metrics), 3.6))
        figure.subplots_adjust(left=0.13 / len(metrics), right=0.98, top=0.91, bottom=0.13, wspace=0.17)
        for axes, metric in zip(figure.subplots(1, len(metrics), squeeze=False)[0], metrics, strict=True):
            for split, label, colour in (("train", "training", "C0"), ("val", "validation", "C1")):
                key = f"{split}/{metric}"
                if points := [(record["step"], record[key]) for record in history if key in record]:
                    marker = "o" if len(points) <= 50 else ""
                    axes.plot(*zip(*points, strict=True), label=label, color=colour, marker=marker, ms=3)
            axes.axvline(best_step, label="saved model", color="grey", linestyle=":")
            axes.set(title=metric, xlabel="step", xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
            axes.grid(alpha=0.25)
            axes.legend()
        return _png(figure)


def draw(picture: Picture) -> bytes:
    maps, plots = picture.maps, picture.plots
    # Maps over the same columns are labelled once, at the bottom, and a tall stack also at the top.
    labelled = [
        index + 1 == len(maps) or maps[index + 1].columns != each.columns for index, each in enumerate(maps)
    ]
    heights = [_height(each) for each in maps]
    widths = [max(2.0, len(each.columns) * (_CELL if _is_numbered(each) else _LINE)) for each in maps]
    tops = [0.35] * len(maps)
    labels_on_top = len(maps) > 2 and not any(labelled[:-1])
    if labels_on_top:
        tops[0] += _room(maps[0].columns)
    bottoms = [
        _room(each.columns) + 0.25 * bool(each.column_title) if shown else 0.0
        for each, shown in zip(maps, labelled, strict=True)
    ]
    lefts = [0.2 + _room(each.rows) + 0.25 * bool(each.row_title) for each in maps]
    left = max(lefts + [_PLOT_LEFT] * len(plots))
    title = _readable(picture.title, 120)
    titles = [len(_readable(each.title, 80)) * _CHARACTER * 1.1 for each in maps]
    width = max(
        left + max(widths + titles + [_PLOT_WIDTH] * len(plots)) + 0.9, len(title) * _CHARACTER * 1.25 + 0.4
    )
    height = 0.5 + sum([*tops, *heights, *bottoms]) + _PLOT_ROOM * len(plots)

    texts = [text for each in maps for text in (each.title, *each.columns, *each.rows)]
    with _styled([title, *texts, *(each.title + each.step_title for each in plots)]):
        # The places are computed here, as a layout engine would draw everything twice more.
        figure = Figure(figsize=(width, height))
        figure.text(0.2 / width, 1 - 0.12 / height, title, size=11, va="top")
        edge = height - 0.35
        for plot in plots:
            bottom = edge - 0.35 - _PLOT_HEIGHT
            place = (left / width, bottom / height, (width - left - 0.3) / width, _PLOT_HEIGHT / height)
            _draw_plot(figure.add_axes(place), plot)
            edge -= _PLOT_ROOM
        for index, each in enumerate(maps):
            edge -= tops[index] + heights[index]
            axes, bar = (
                figure.add_axes((x / width, edge / height, wide / width, heights[index] / height))
                for x, wide in ((left, widths[index]), (left + widths[index] + 0.1, 0.1))
            )
            on_top = labels_on_top and index == 0
            _draw_map(axes, bar, each, labelled[index], on_top)
            lift = _room(each.columns) * 72 * on_top
            axes.set_title(_readable(each.title, 80), loc="left", pad=5 + lift)
            edge -= bottoms[index]
        return _png(figure)


def _draw_plot(axes: Axes, plot: LinePlot) -> None:
    for index, (name, values) in enumerate(plot.lines.items()):
        colour, width = (("black", 1.2), ("C1", 1.5), ("C0", 0.7))[index % 3]
        marker = "o" if np.isfinite(values).sum() <= 50 else ""
        axes.plot(plot.steps, values, label=name, color=colour, linewidth=width, marker=marker, ms=3)
    for step in plot.rules:
        axes.axvline(step - 0.5, color="grey", linestyle=":", linewidth=0.6)
    axes.set_title(_readable(plot.title, 50), loc="left")
    axes.set_xlabel(_readable(plot.step_title, 80))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)


def _draw_map(axes: Axes, bar: Axes, heat_map: HeatMap, below: bool, above: bool) -> None:
    shades = values = heat_map.values.double().numpy()
    colours, low, high = "Blues", 0.0, 1.0
    if heat_map.kind == "count":
        shades = values / values.sum(1, keepdims=True).clip(min=1)
    elif heat_map.kind == "weight":
        high = float(f"{np.nan_to_num(values).max():.2g}") or 1.0
    elif heat_map.kind == "signed":
        # A few cells that count without bound would otherwise leave the rest blank.
        high = float(f"{np.quantile(np.abs(np.nan_to_num(values)), 0.98):.2g}") or 1.0
        colours, low = "RdBu_r", -high
    image = axes.imshow(shades, cmap=colours, vmin=low, vmax=high, aspect="auto", interpolation="nearest")
    axes.figure.colorbar(image, cax=bar, ticks=[low, high], format="{x:g}")

    columns = [_readable(label) for label in heat_map.columns] if below or above else []
    axes.set_xticks(range(len(columns)), columns)
    axes.tick_params("x", labelrotation=90 * (max(map(len, columns), default=0) > 2))
    axes.tick_params(length=0, labelbottom=below, labeltop=above)
    band = len(values) / max(1, len(heat_map.rows))
    centres = (np.arange(len(heat_map.rows)) + 0.5) * band - 0.5
    axes.set_yticks(centres, [_readable(label) for label in heat_map.rows])
    if band > 1:
        for centre in centres[1:]:
            axes.axhline(centre - band / 2, color="black", linewidth=0.8)
    axes.set(xlabel=heat_map.column_title if below else "", ylabel=heat_map.row_title)
    if _is_numbered(heat_map):
        for row, column in np.argwhere(values):
            colour = "white" if shades[row, column] > 0.55 else "black"
            axes.text(
                column, row, f"{values[row, column]:.0f}", ha="center", va="center", color=colour, size=8
            )


def _is_numbered(heat_map: HeatMap) -> bool:
    return heat_map.kind == "count" and len(heat_map.columns) <= _MOST_NUMBERED_COLUMNS


def _height(heat_map: HeatMap) -> float:
    rows = len(heat_map.values)
    if _is_numbered(heat_map):
        return max(2.0, rows * _CELL)
    return 1.3 if rows > max(1, len(heat_map.rows)) else max(0.35, rows * _LINE)


def _room(labels: Iterable[str]) -> float:
    """The inches that the longest label takes. Capitals and the characters of East Asia are wider."""

    def length(label: str) -> float:
        return sum(
            1.8 if unicodedata.east_asian_width(character) in "WF" else 1.25 if character.isupper() else 1
            for character in _readable(label)
        )

    return 0.15 + _CHARACTER * math.ceil(max(map(length, labels), default=0))


def _readable(text: str, longest: int = _LONGEST_LABEL) -> str:
    """One line, with a sign for each character that would leave no mark."""
    if not text.strip(" "):
        return "\N{OPEN BOX}" if text else ""
    text = "".join(
        ascii(character)[1:-1] if unicodedata.category(character) in ("Cc", "Cs", "Zl", "Zp") else character
        for character in text[: longest + 1]
    )
    return text if len(text) <= longest else f"{text[: longest - 1]}…"


@contextmanager
def _styled(texts: Iterable[str]) -> Iterator[None]:
    """The default style, as a user's own could send the labels through TeX."""
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        matplotlib.rcParams["font.family"] = _families(set("".join(texts)))
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def _families(characters: set[str]) -> list[str]:
    """The default font, and installed ones for the characters that it lacks. Any others are drawn as boxes."""
    families, missing = [], {ord(character) for character in characters if character.isprintable()}
    plain = [
        font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400)
    ]
    # The other fonts that come with matplotlib are for mathematics, and put symbols in the places of letters.
    installed = [font for font in plain if not font.fname.startswith(matplotlib.get_data_path())]
    for name in dict.fromkeys([_FONT, *sorted(font.name for font in installed)]):
        font = font_manager.get_font(font_manager.findfont(font_manager.FontProperties(family=[name])))
        found = set(filter(font.get_char_index, missing))
        if found or name == _FONT:
            families.append(name)
        if not (missing := missing - found):
            break
    return families


def _png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
