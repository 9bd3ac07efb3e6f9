"""What a session asks of each framework that it can record."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, ClassVar

from truelap.capture.process.patches import Patches

if TYPE_CHECKING:
    from truelap.capture.session import Session


class Source:
    """Made once the program has imported `MODULE`, then opened and closed for each window."""

    MODULE: ClassVar[str]
    NAME: ClassVar[str] = ""
    """What to call it in a message, where that is not `MODULE`."""

    RECORDS: ClassVar[tuple[str, ...]] = ("operators",)
    """The values of `--only` under which it still runs."""

    HAS_PROFILER: ClassVar[bool] = False
    """Whether it holds events in memory, and may start and stop only at a safe point."""

    def __init__(self, session: "Session", module: ModuleType) -> None:
        self.session, self.module = session, module
        self.patches = Patches()

    def attach(self) -> None:
        """Make the patches that last as long as the session. They are undone for the source."""

    def open(self, window: Path) -> None:
        """Start recording, now or as soon as that is harmless, into a window's folder."""

    def close(self) -> None:
        """Wait for the device, stop, and write the trace. Does nothing if it is not open."""

    def flush(self) -> None:
        """Hand what has gathered outside windows to `session.add_rows`. Any thread may call it."""

    def stop_growing(self) -> None:
        """Take no more events, where a full window reaches no safe point. Any thread calls it."""

    def forget(self) -> None:
        """Start from nothing, as a forked child must: its parent reports what came before."""

    def safely(self, action: Callable[[], None]) -> Callable[[], None]:
        """An action for a patch to call: its failure switches the source off, and no more."""
        return lambda: self.session.attempt(self, action)


@contextmanager
def whole_or_gone(trace: Path) -> Iterator[Path]:
    """Half a trace would give wrong figures, and keep the disk full for the program."""
    try:
        yield trace
    except OSError:
        for draft in trace.parent.glob(f"{trace.name}*"):
            draft.unlink()
        raise
