"""One look for every plot, and no trace left on the user's own Matplotlib settings."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from truelap.base.names import short_name
from truelap.base.units import duration
from truelap.errors import TruelapWarning
from truelap.render.document import visible

COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#777777")
"""After Okabe and Ito, whose colours stay apart under colour blindness."""


@contextmanager
def drawing(file: BinaryIO, suffix: str, size: tuple[float, float]) -> Iterator[Figure]:
    """A figure of some inches, written to the file as `.png` or `.svg` when the block ends."""
    with matplotlib.rc_context():
        matplotlib.rcParams.update(
            {
                # A name such as `$x$` is text, not mathematics.
                "text.parse_math": False,
                "text.usetex": False,
                "svg.fonttype": "none",
                "axes.spines.top": False,
                "axes.spines.right": False,
                "axes.titlelocation": "left",
                "font.size": 9,
            }
        )
        figure = Figure(figsize=size, layout="constrained")
        yield figure
        with warnings.catch_warnings(record=True, action="always") as caught:
            figure.savefig(file, format=suffix.removeprefix("."), dpi=150)
    _pass_on([str(warning.message) for warning in caught], suffix)


def label(name: str, width: int = 40) -> str:
    """A user's name, fit for an axis."""
    return short_name(visible(name), width)


def time_ticks() -> FuncFormatter:
    """The labels of an axis in nanoseconds."""
    return FuncFormatter(lambda ns, _: duration(ns) if ns else "0")


def _pass_on(messages: list[str], suffix: str) -> None:
    """Matplotlib warns of each letter that its font lacks. An SVG's viewer has its own fonts."""
    advice = "the plot's font lacks some letters of the names; an .svg file shows them"
    for message in dict.fromkeys(advice if it.startswith("Glyph ") else it for it in messages):
        if message != advice or suffix != ".svg":
            warnings.warn(message, TruelapWarning, stacklevel=1)
