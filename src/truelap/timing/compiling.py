"""Keep laps and clocks out of `torch.compile`'s graphs, at no cost to code that is not compiled."""

import sys
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


def when_compiled(stand_in: Callable[..., object]) -> Callable[[F], F]:
    """Have Dynamo trace `stand_in` wherever it meets a call of the decorated function.

    Asking `torch.compiler.is_compiling()` at each step would add a third to an empty block.
    """

    def mark(function: F) -> F:
        function._torchdynamo_inline = stand_in  # type: ignore[attr-defined]
        return function

    return mark


def nothing(*args: object, **kwargs: object) -> None:
    """Do nothing. This stands in for a function that returns None."""


def itself(self: object) -> object:
    """Return `self`. This stands in for a method that does."""
    return self


def is_in_compiled_call() -> bool:
    """Return whether this is an eager part of a compiled function, whose graphs skip clocks."""
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    return bool(frames and getattr(frames, "get_eval_frame_callback", nothing)())
