"""Check the signatures of a user's callables, so that mistakes show before anything is timed."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from truelap.errors import TruelapError

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_DOES_NO_WORK = (
    "does no work when called; give lambda: asyncio.run(f()) for a coroutine, "
    "or lambda: list(f()) for a generator"
)


def check_callable(thing: object, what: str) -> None:
    """Refuse a result where a function was meant, and a function that a call would not run."""
    if not callable(thing):
        kind = "None" if thing is None else f"of type {type(thing).__name__}"
        raise TruelapError(
            f"{what} is {kind}, which cannot be called; give a function, such as lambda: f(x)"
        )
    is_generator = inspect.isgeneratorfunction(thing) or inspect.isasyncgenfunction(thing)
    if is_generator or inspect.iscoroutinefunction(thing):
        raise TruelapError(f"{what} {_DOES_NO_WORK}")


def check_done(output: object) -> None:
    """Refuse work that a call has only promised, as `lambda: fetch()` does for a coroutine."""
    if inspect.iscoroutine(output):
        output.close()
    elif not (inspect.isgenerator(output) or inspect.isasyncgen(output)):
        return
    raise TruelapError(f"it {_DOES_NO_WORK}")


def check_timeable(thing: object, what: str, *, has_setup: bool) -> None:
    """Refuse what cannot be called with nothing, or with the one thing that a set-up returns."""
    check_callable(thing, what)
    if len(missing := _required(thing)) > has_setup:
        raise TruelapError(
            f"{what} needs {', '.join(missing)}; wrap it, as in lambda: f(x), "
            "or have setup return its one argument"
        )


def check_takes(make: Callable[..., object], names: list[str]) -> None:
    """Refuse a grid that does not fit the function."""
    if (parameters := _parameters(make)) is None:
        return
    title = getattr(make, "__name__", "make")
    known = [param.name for param in parameters if param.kind in _BY_NAME]
    unknown = [name for name in names if name not in known]
    if unknown and not _takes_any_keyword(parameters):
        takes = ", ".join(known) or "none"
        raise TruelapError(f"grid: {title} has no parameter {unknown[0]!r}; it takes {takes}")
    if missing := [name for name in _required(make) if name not in names]:
        raise TruelapError(f"grid: {title} also needs {', '.join(missing)}; add it to the grid")


def needs_argument(function: object) -> bool:
    """Return whether a function, a decorated one or a PyTorch module has a required argument."""
    return bool(_required(getattr(function, "forward", function), inner=True))


def with_params(setup: Callable[..., object], params: Mapping[str, Any]) -> Callable[[], object]:
    """Return the set-up, bound to those of a variant's parameters that it accepts."""
    parameters = _parameters(setup, inner=True) or []
    if missing := [name for name in _required(setup) if name not in params]:
        raise TruelapError(
            f"setup needs {', '.join(missing)}; it can take only a grid's parameters"
        )
    named = params if _takes_any_keyword(parameters) else {param.name for param in parameters}
    return partial(setup, **{name: value for name, value in params.items() if name in named})


def _parameters(function: Any, *, inner: bool = False) -> list[Parameter] | None:
    """Return the parameters, if known. Refusals use the outer ones: a decorator may fill some."""
    try:
        return list(inspect.signature(function, follow_wrapped=inner).parameters.values())
    except (TypeError, ValueError):
        return None


def _required(function: object, *, inner: bool = False) -> list[str]:
    parameters = _parameters(function, inner=inner) or []
    return [p.name for p in parameters if p.default is p.empty and p.kind not in _VARIADIC]


def _takes_any_keyword(parameters: list[Parameter]) -> bool:
    return any(param.kind is Parameter.VAR_KEYWORD for param in parameters)
