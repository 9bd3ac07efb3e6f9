"""`truelap sweep`: import a function from a file or a module, and time it over a grid."""

import ast
import importlib
import os
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

import truelap
from truelap.base.user_code import is_user_file
from truelap.cli import options
from truelap.cli.options import Format, Open, Outputs, Threshold, option, parse_fraction
from truelap.errors import TruelapError
from truelap.model.trial import Settings

INTERRUPTED = 130

_BOOLEANS = {"true": True, "false": False}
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
    from truelap.analysis.compare.variants import size_parameter
    from truelap.api.comparison import Comparison
    from truelap.bench.grid import expand

    # Paths are made absolute, because the program may change the working folder.
    destination = options.Destination(format, [path.absolute() for path in output or ()], open=open)
    destination.check(Comparison)
    axes = _parse_assignments("--grid", grid)
    if not axes:
        raise TruelapError("the grid is empty; give at least one --grid NAME=A,B")
    size_parameter(list(expand(axes, None, None)), size)
    baselines = _parse_assignments("--baseline", baseline)
    settings: dict[str, Any] = {
        "group_by": [name.strip() for names in group_by or () for name in names.split(",")],
        "baseline": {name: values[0] for name, values in baselines.items()},
        "seconds_per_variant": seconds_per_variant,
        "threshold": parse_fraction("--threshold", threshold),
        "confidence": parse_fraction("--confidence", confidence),
        "tolerance": None if tolerance is None else parse_fraction("--tolerance", tolerance),
        "trace_dir": trace_dir and trace_dir.absolute(),
    }
    with nullcontext() if format == "table" else _output_to_stderr():
        make, prepare = _load_functions(target, setup)
        result = truelap.sweep(make, axes, setup=prepare, quiet=True, progress=True, **settings)
    destination.deliver(result, size=size)
    data = result.to_dict()
    if any(note["kind"] == "interrupted" for note in data["notes"]):
        raise typer.Exit(INTERRUPTED)
    failures = [variant["failure"] for variant in data["variants"]]
    if all(failures):
        raise TruelapError(f"{target}: every variant failed, first {failures[0]}")


def _parse_assignments(flag: str, texts: list[str] | None) -> dict[str, list[Any]]:
    found = {}
    for text in texts or ():
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [_parse_value(value.strip()) for value in _VALUE.findall(listed)]
        if not (name and values):
            raise TruelapError(f"{flag} {text}: has no name or no value; write it as in n=100")
        if name in found:
            raise TruelapError(f"{flag}: {name} is given twice; give it once")
        found[name] = values
    return found


def _parse_value(text: str) -> Any:
    """Return the Python literal that the text spells, or else the text."""
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError):
        return _BOOLEANS.get(text, text)


@contextmanager
def _output_to_stderr() -> Iterator[None]:
    """Redirect standard output's descriptor, since compilers and other children print too."""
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


def _load_functions(target: str, setup_name: str | None) -> tuple[Any, Any]:
    """Return the function that `FILE.py:FUNCTION` names, and its setup function if named."""
    source, _, name = target.rpartition(":")
    if not (source and name.isidentifier()):
        raise TruelapError(f"{target}: name a function, as in bench.py:make or package.module:make")
    is_file = source.endswith(".py")
    if is_file and not Path(source).is_file():
        raise TruelapError(f"{source}: no such file")
    # The program sees what it would under `python`, and none of truelap's arguments.
    sys.path.insert(0, str(Path(source).resolve().parent if is_file else Path.cwd()))
    sys.argv[:] = [source]
    try:
        module = _import_file(Path(source)) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        stack = traceback.extract_tb(error.__traceback__)
        frames = [frame for frame in stack if is_user_file(frame.filename)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}{place}: {error}"
        raise TruelapError(f"{source}: cannot be imported: {cause}") from error
    make = _function_in(module, source, name)
    return make, setup_name and _function_in(module, source, setup_name)


def _import_file(path: Path) -> ModuleType:
    """Import a file, under its own name if that is free, so that pickle and workers find it."""
    name = f"_swept_{path.stem}" if path.stem in sys.modules else path.stem
    spec = spec_from_file_location(name, path.resolve())
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _function_in(module: ModuleType, source: str, name: str) -> Any:
    if hasattr(module, name):
        return getattr(module, name)
    own = [
        key
        for key, value in vars(module).items()
        if callable(value) and getattr(value, "__module__", None) == module.__name__
    ]
    raise TruelapError(f"{source}: has no {name!r}; its functions are {', '.join(own) or 'none'}")
