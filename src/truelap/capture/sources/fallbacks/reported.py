"""Records the calls that libraries report through `truelap.accelerated`."""

from collections.abc import Callable
from functools import partial
from types import FrameType

from truelap.base.user_code import user_line
from truelap.capture.sources.fallbacks.recorder import FallbackSource, Mark, System, mark
from truelap.model.fallbacks import Outcome


class ReportedSource(FallbackSource):
    """Adds a listener to the public function, which therefore imports nothing of capture."""

    MODULE = "truelap.api.accelerated"

    def attach(self) -> None:
        """Listen until the patches are undone."""
        self.patches.append(self.module.listeners, partial(self.guarded, self._begin))

    def _begin(
        self, system: str, name: str, fast: str, slow: str, frame: FrameType
    ) -> Callable[[list[object]], None]:
        sides = System(str(system), str(fast), str(slow))
        return partial(self.guarded, self._end, sides, str(name), _callers_line(frame), mark())

    def _end(
        self, system: System, name: str, line: str | None, began: Mark, reasons: list[object]
    ) -> None:
        outcome = Outcome.FALLBACK if reasons else Outcome.ACCELERATED
        reason = "; ".join(dict.fromkeys(map(str, reasons))) or None
        self.record(name, outcome, began, reason=reason, line=line, system=system)


def _callers_line(frame: FrameType) -> str | None:
    """Return the first line outside the reporting library, which need not be an installed one."""
    library = _package(frame)
    caller: FrameType | None = frame
    while caller and library != "__main__" and _package(caller) == library:
        caller = caller.f_back
    return (caller and user_line(caller)) or user_line(frame)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
