"""A progress bar on standard error, for work that turns out to be long."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

_FIRST_DRAW_DELAY_S = 0.5


@contextmanager
def progress_bar(description: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances a bar, which never shows for quick work or in a pipe.

    The bar draws only when advanced: a thread of its own would disturb what is measured.
    """
    if not (sys.stderr and sys.stderr.isatty()):
        yield lambda _: None
        return

    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(
        console=Console(stderr=True),
        auto_refresh=False,
        transient=True,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    task = bar.add_task(description, total=total)
    next_draw = time.monotonic() + _FIRST_DRAW_DELAY_S
    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal next_draw
            bar.advance(task, amount)
            if time.monotonic() >= next_draw:
                if not bar.live.is_started:
                    stack.enter_context(bar)
                bar.refresh()
                next_draw = time.monotonic() + 0.1

        yield advance
