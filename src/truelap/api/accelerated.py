"""`truelap.accelerated`, with which a library reports its own accelerated and fallback calls."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    End = Callable[[list[object]], None]

listeners: "list[Callable[..., End | None]]" = []
"""A callback for each running profile. The latest hears of each call, and returns its `End`."""


class accelerated:  # noqa: N801
    """Report a call that has a fast path and a slow one. Without a profile it does nothing.

    The block is one call of `name`. It counts as accelerated unless it calls `fall_back`.
    `fast` and `slow` head the two sides of `system`'s table.

    >>> def solve(matrix):
    ...     with truelap.accelerated("mylib", "solve", fast="GPU", slow="CPU") as call:
    ...         if matrix.dtype == "float32":
    ...             return solve_on_gpu(matrix)
    ...         call.fall_back(f"no kernel for {matrix.dtype}")
    ...         return solve_on_cpu(matrix)
    """

    __slots__ = ("_end", "_names", "_reasons")

    def __init__(
        self, system: str, name: str, *, fast: str = "accelerated", slow: str = "fallback"
    ) -> None:
        self._names = (system, name, fast, slow)
        self._reasons: list[object] = []
        self._end: End | None = None

    def fall_back(self, reason: object) -> None:
        """Count the whole call as a fallback, any attempt at the fast path included.

        `reason` is text, or an exception whose message will do.
        """
        self._reasons.append(reason)

    def __enter__(self) -> "accelerated":
        if not _is_being_compiled() and listeners:
            self._reasons = []
            for listener in listeners[-1:]:
                self._end = listener(*self._names, sys._getframe(1))
        return self

    def __exit__(self, *_: object) -> None:
        if end := self._end:
            self._end = None
            end(self._reasons)


def _is_being_compiled() -> bool:
    """Return whether `torch.compile` is tracing, when recording would itself break the graph."""
    compiler = sys.modules.get("torch.compiler")
    return hasattr(compiler, "is_compiling") and bool(compiler.is_compiling())  # type: ignore[union-attr]
