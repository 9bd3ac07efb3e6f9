"""`truelap sweep`."""

import ast
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

import truelap
from truelap.cli.options import Destination, Format, Open, Outputs, Threshold, option
from truelap.cli.percentages import fraction
from truelap.cli.target import load_target
from truelap.errors import TruelapError
from truelap.model.trial import Settings

INTERRUPTED = 130

_WORDS = {"true": True, "false": False}
# A value runs to the next comma that is outside quotes and brackets.
_VALUE = re.compile(r"""(?:"[^"]*"|'[^']*'|\([^)]*\)|\[[^\]]*\]|[^,])+""")


def sweep(
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:FUNCTION", help="Takes the parameters, and returns what to time."
        ),
    ],
    grid: Annotated[
        list[str] | None, option("--grid", "NAME=A,B", "A parameter's values. Repeatable.")
    ] = None,
    group_by: Annotated[
        list[str] | None, option("--group-by", "NAME", "Compare only within each value of this.")
    ] = None,
    baseline: Annotated[
        list[str] | None, option("--baseline", "NAME=A", "The baseline, if not the first.")
    ] = None,
    seconds_per_variant: Annotated[
        float, option("--seconds-per-variant", "S", "The most time to spend sampling each.")
    ] = Settings.seconds_per_variant,
    threshold: Threshold = "2%",
    confidence: Annotated[str, option("--confidence", "99%", "For all intervals at once.")] = "99%",
    tolerance: Annotated[
        str | None, option("--tolerance", "ERROR", "The largest relative error to recommend.")
    ] = None,
    setup: Annotated[
        str | None, option("--setup", "FUNCTION", "In the same file; runs before each call.")
    ] = None,
    trace_dir: Annotated[
        Path | None, option("--trace-dir", "FOLDER", "Save a Chrome trace of each variant.")
    ] = None,
    size: Annotated[
        str | None, option("--size", "NAME", "The parameter over which plots show scaling.")
    ] = None,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """Say which combination of parameters is fastest, and whether the answers agree."""
    from truelap.analysis.compare.scaling import size_parameter
    from truelap.api.comparison import Comparison
    from truelap.bench.grid import expand

    # The program may change its folder.
    destination = Destination(format, [path.absolute() for path in output or ()], open=open)
    destination.check(Comparison)
    axes = _assignments("--grid", grid)
    if not axes:
        raise TruelapError("the grid is empty; give at least one --grid NAME=A,B")
    size_parameter(list(expand(axes, None, None)), size)
    options: dict[str, Any] = {
        "group_by": [name.strip() for names in group_by or () for name in names.split(",")],
        "baseline": {name: it[0] for name, it in _assignments("--baseline", baseline).items()},
        "seconds_per_variant": seconds_per_variant,
        "threshold": fraction("--threshold", threshold),
        "confidence": fraction("--confidence", confidence),
        "tolerance": None if tolerance is None else fraction("--tolerance", tolerance),
        "trace_dir": trace_dir and trace_dir.absolute(),
    }
    with nullcontext() if format == "table" else _output_to_stderr():
        make, prepare = load_target(target, setup)
        result = truelap.sweep(make, axes, setup=prepare, quiet=True, progress=True, **options)
    destination.deliver(result, size=size)
    data = result.to_dict()
    if any(note["kind"] == "interrupted" for note in data["notes"]):
        raise typer.Exit(INTERRUPTED)
    if all(variant["failure"] for variant in data["variants"]):
        raise TruelapError(
            f"{target}: every variant failed, first {data['variants'][0]['failure']}"
        )


def _assignments(flag: str, texts: list[str] | None) -> dict[str, list[Any]]:
    found = {}
    for text in texts or ():
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [_value(value.strip()) for value in _VALUE.findall(listed)]
        if not (name and values):
            raise TruelapError(f"{flag} {text}: has no name or no value; write it as in n=100")
        if name in found:
            raise TruelapError(f"{flag}: {name} is given twice; give it once")
        found[name] = values
    return found


def _value(text: str) -> Any:
    """A Python literal if it is one, or else text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _WORDS.get(text, text)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Compilers and other child processes print too, so the descriptor itself is moved."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)
