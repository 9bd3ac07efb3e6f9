"""What a user's callables take, so that a mistake is found before anything is timed."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from inspect import Parameter
from typing import Any

from truelap.errors import TruelapError

_BY_NAME = (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
_ANY_NUMBER = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
_DOES_NO_WORK = (
    "does no work when called; give lambda: asyncio.run(f()) for a coroutine, "
    "or lambda: list(f()) for a generator"
)


def check_callable(thing: object, what: str) -> None:
    """Refuse a result where a function was meant, and a function that a call would not run."""
    if not callable(thing):
        raise TruelapError(
            f"{what} is {_a(thing)}, which cannot be called; give a function, such as lambda: f(x)"
        )
    deferred = (
        inspect.iscoroutinefunction,
        inspect.isgeneratorfunction,
        inspect.isasyncgenfunction,
    )
    if any(test(thing) for test in deferred):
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
    known = [it.name for it in parameters if it.kind in _BY_NAME]
    unknown = [name for name in names if name not in known]
    if unknown and not _takes_any(parameters):
        takes = ", ".join(known) or "none"
        raise TruelapError(f"grid: {title} has no parameter {unknown[0]!r}; it takes {takes}")
    if missing := [name for name in _required(make) if name not in names]:
        raise TruelapError(f"grid: {title} also needs {', '.join(missing)}; add it to the grid")


def needs_argument(function: object) -> bool:
    """Whether a function, a decorated one or a PyTorch module has an argument to fill."""
    return bool(_required(getattr(function, "forward", function), inner=True))


def with_params(setup: Callable[..., object], params: Mapping[str, Any]) -> Callable[[], object]:
    """Give a set-up those of a variant's parameters that it names."""
    parameters = _parameters(setup, inner=True) or []
    if missing := [name for name in _required(setup) if name not in params]:
        raise TruelapError(
            f"setup needs {', '.join(missing)}; it can take only a grid's parameters"
        )
    named = params if _takes_any(parameters) else {it.name for it in parameters}
    return partial(setup, **{name: value for name, value in params.items() if name in named})


def _parameters(function: Any, *, inner: bool = False) -> list[Parameter] | None:
    """A decorator may supply arguments, so a refusal rests on the outer signature alone."""
    try:
        return list(inspect.signature(function, follow_wrapped=inner).parameters.values())
    except (TypeError, ValueError):
        return None


def _required(function: object, *, inner: bool = False) -> list[str]:
    parameters = _parameters(function, inner=inner) or []
    return [it.name for it in parameters if it.default is it.empty and it.kind not in _ANY_NUMBER]


def _takes_any(parameters: list[Parameter]) -> bool:
    return any(it.kind is Parameter.VAR_KEYWORD for it in parameters)


def _a(thing: object) -> str:
    return "None" if thing is None else f"of type {type(thing).__name__}"
