"""`truelap.step`, and the safe points in a program at which a profile may start or stop."""

from collections.abc import Callable

from truelap.timing.compiling import nothing, when_compiled

Listener = Callable[[bool], None]
"""Called on the program's own thread: with True from `step`, with False before a lap or clock."""

listeners: list[Listener] = []


def listen(listener: Listener) -> Callable[[], None]:
    """Add a listener, which must not raise. Return a function that removes it."""
    listeners.append(listener)
    return lambda: listeners.remove(listener)


def safe_point(*, is_step: bool) -> None:
    """Tell each listener that the program is between two pieces of work."""
    for listener in tuple(listeners):
        listener(is_step)


@when_compiled(nothing)
def step() -> None:
    """Mark the end of one step of a loop. Outside a profile it does nothing.

    >>> for batch in loader:
    ...     train(batch)
    ...     truelap.step()
    """
    if listeners:
        safe_point(is_step=True)
