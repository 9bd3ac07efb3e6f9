"""From a grid of parameters to named variants."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np

from truelap.base.names import short_name
from truelap.errors import TruelapError
from truelap.model.trial import Variant

Grid = Mapping[str, Iterable[Any]]
Params = dict[str, Any]


def expand(
    grid: Grid, group_by: str | Sequence[str] | None, baseline: Mapping[str, Any] | None
) -> dict[Variant, Params]:
    """Every combination, with the values that it is to be made from."""
    axes = _axes(grid)
    keys = [group_by] if isinstance(group_by, str) else list(group_by or ())
    _check_known("group_by", keys, axes)
    wanted = _baseline(baseline, axes, keys)
    shown = {name: _distinct([plain(value) for value in values]) for name, values in axes.items()}
    variants = {}
    for places in product(*(range(len(values)) for values in axes.values())):
        at = dict(zip(axes, places, strict=True))
        params = {name: shown[name][place] for name, place in at.items()}
        variant = Variant(
            name=label(params),
            params=params,
            group=label({key: params[key] for key in keys}) or None,
            preferred=bool(wanted) and all(at[name] == place for name, place in wanted.items()),
        )
        variants[variant] = {name: axes[name][place] for name, place in at.items()}
    return variants


def label(params: Mapping[str, Any]) -> str:
    """`loss=gaussian, backend=online`."""
    return ", ".join(f"{name}={value}" for name, value in params.items())


def plain(value: Any) -> Any:
    """A parameter's value as JSON can hold it, and as it will read in the next run too."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    if type(value) is str:
        # A file's name need not be valid text.
        return value.encode(errors="backslashreplace").decode()
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, list | tuple) and len(value) <= 8:
        return [plain(item) for item in value]
    if isinstance(name := getattr(value, "__name__", None), str):
        return name
    if isinstance(shape := getattr(value, "shape", None), tuple) and shape:
        return f"{type(value).__name__}{list(shape)}"
    text = " ".join(str(value).split())
    return type(value).__name__ if " at 0x" in text else short_name(text, 60)


def _axes(grid: Grid) -> dict[str, list[Any]]:
    example = "such as {'n': [100, 1000]}"
    if not isinstance(grid, Mapping) or not all(isinstance(name, str) for name in grid):
        raise TruelapError(f"grid must map parameters' names to their values, {example}")
    if not grid:
        raise TruelapError(f"the grid is empty; give at least one parameter, {example}")
    axes = {}
    for name, values in grid.items():
        if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
            raise TruelapError(f"grid: {name} is {values!r}; give a list, such as [{values!r}]")
        axes[name] = list(values)
        if not axes[name]:
            raise TruelapError(f"grid: {name} is empty; give it at least one value")
    return axes


def _baseline(
    baseline: Mapping[str, Any] | None, axes: Mapping[str, list[Any]], keys: list[str]
) -> dict[str, int]:
    """The place of each of the baseline's values on its axis."""
    if baseline is None:
        return {}
    if not isinstance(baseline, Mapping):
        raise TruelapError(f"baseline is {baseline!r}; give parameters, such as {{'n': 100}}")
    _check_known("baseline", baseline, axes)
    places = {}
    for name, value in baseline.items():
        if name in keys:
            raise TruelapError(f"baseline: each {name} is a group with its own; leave {name} out")
        shown = [plain(each) for each in axes[name]]
        if plain(value) not in shown:
            raise TruelapError(f"baseline: the grid has no {name}={value}; choose from {shown}")
        same = (place for place, each in enumerate(axes[name]) if each is value)
        places[name] = next(same, shown.index(plain(value)))
    return places


def _check_known(what: str, names: Iterable[str], axes: Mapping[str, object]) -> None:
    for name in names:
        if name not in axes:
            raise TruelapError(f"{what}: the grid has no {name!r}; choose from {', '.join(axes)}")


def _distinct(values: list[Any]) -> list[Any]:
    """Two lambdas read alike, so the second becomes `<lambda> #2`."""
    seen: Counter[str] = Counter()
    distinct = []
    for value in values:
        seen[str(value)] += 1
        distinct.append(value if seen[str(value)] == 1 else f"{value} #{seen[str(value)]}")
    return distinct
