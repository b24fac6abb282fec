"""Charts as SVG, drawn by Matplotlib."""

import io
import textwrap
import threading
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which show on white and on black, and then some of Paul Tol's.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#aa4499", "#999933")
GREY = "#8a949e"
# A page swaps this for its own text colour.
INK = "#1c2733"
_WIDTH, _HEIGHT, _LINE = 4.2, 3.0, 0.22
_LONGEST_NAME = 22
# `rc_context` changes Matplotlib's settings for the whole process.
_drawing_lock = threading.Lock()
_STYLE = {
    "svg.fonttype": "none",
    "svg.hashsalt": "neurofed",
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    **dict.fromkeys(("text.color", "axes.labelcolor", "axes.edgecolor"), INK),
    **dict.fromkeys(("xtick.color", "ytick.color"), INK),
}


def import_matplotlib() -> None:
    import_module("matplotlib.figure")
    import_module("matplotlib.backends.backend_svg")


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@dataclass(frozen=True)
class Series:
    """One line, or one set of bars or dots."""

    name: str
    x: Sequence[float]
    y: Sequence[float]
    colour: str = COLOURS[0]
    dashed: bool = False


def series(name: str, points: Iterable[tuple[float, float | None]], colour: str) -> list[Series]:
    """It, or nothing if no point is known."""
    known = [(x, y) for x, y in points if y is not None]
    return [Series(name, [x for x, _ in known], [y for _, y in known], colour)] if known else []


@dataclass(frozen=True)
class Chart:
    """`name` is that of its SVG file.

    `rows` gives each series, whose values run from 0 to 1, a strip of its own. So does `dots`,
    where `x` has the dots and `y` an interval.
    """

    name: str
    title: str
    across: str
    upward: str
    series: Sequence[Series]
    kind: Literal["lines", "bars", "rows", "dots"] = "lines"
    limits: tuple[float, float] | None = None
    # The round that was kept.
    kept: int | None = None

    def svg(self) -> str:
        # It takes half a second to import, which commands that draw nothing are spared.
        from matplotlib import rc_context
        from matplotlib.figure import Figure

        strips = self.kind in ("rows", "dots")
        entries = (not strips) * len(self.series) + (self.kept is not None)
        body = 1 + 1.8 * _LINE * len(self.series) if strips else _HEIGHT
        with _drawing_lock, rc_context(_STYLE), warnings.catch_warnings():  # type: ignore[arg-type]
            # The browser draws the text, with its own fonts.
            warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
            figure = Figure((_WIDTH, body + _LINE * -(-entries // 2)), layout="constrained")
            axes = figure.subplots()
            (self._draw_strips if strips else self._draw_together)(axes)
            axes.set_xlabel(self.across)
            figure.supylabel(self.upward, fontsize="medium")
            if self.across == "Round":
                axes.locator_params("x", integer=True, min_n_ticks=1)
            if self.kept is not None:
                axes.axvline(self.kept, color=GREY, linestyle=":", label=" Round kept")
            if entries:
                figure.legend(loc="outside lower center", ncols=2, fontsize="small")
            undated = dict.fromkeys(("Creator", "Date", "Format", "Type"))
            figure.savefig(text := io.StringIO(), format="svg", transparent=True, metadata=undated)
        return text.getvalue()

    def _draw_together(self, axes: "Axes") -> None:
        for index, each in enumerate(self.series):
            # A label that begins with an underscore would be left out of the legend.
            label = f" {_shortened(each.name)}"
            if self.kind == "bars":
                width = 0.09 / len(self.series)
                places = [x + 0.005 + index * width for x in each.x]
                axes.bar(places, each.y, width, align="edge", color=each.colour, label=label)
                axes.locator_params("y", integer=True)
            else:
                style = "--" if each.dashed else ".-" if len(each.x) <= 12 else "-"
                axes.plot(each.x, each.y, style, color=each.colour, label=label)
        if self.limits:
            axes.set_ylim(self.limits)
        axes.grid(axis="y", color=GREY, alpha=0.25)

    def _draw_strips(self, axes: "Axes") -> None:
        for row, each in enumerate(self.series):
            if self.kind == "rows":
                axes.axhspan(-row - 0.42, -row + 0.42, color=GREY, alpha=0.15, linewidth=0)
                heights = [0.84 * (y - 0.5) - row for y in each.y]
                axes.plot(each.x, heights, ".-", markersize=3, color=each.colour)
            else:
                band = {"linewidth": 8, "alpha": 0.3, "solid_capstyle": "butt"}
                axes.plot(each.y, [-row] * len(each.y), color=each.colour, **band)  # type: ignore[arg-type]
                axes.plot(each.x, [-row] * len(each.x), ".", color=each.colour)
        names = [
            "\n".join(textwrap.wrap(each.name, 18, max_lines=2, placeholder="…"))
            for each in self.series
        ]
        axes.set_yticks([-row for row in range(len(names))], names, fontsize="small")
        axes.set_ylim(0.5 - len(names), 0.5)


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 1]}…"
