"""Telling apart the calls of one clock that is started again before it has stopped."""

import sys
from threading import get_ident
from typing import Generic, TypeVar

T = TypeVar("T")


class Overlaps(dict[object, list[T]], Generic[T]):
    """The later calls, as a stack for each thread and task. Empty when there are none."""

    def push(self, call: T) -> None:
        """Add a call of this thread or task."""
        self.setdefault(_owner(), []).append(call)

    def take(self, *, anyones: bool) -> T | None:
        """Remove this thread or task's latest call. Failing that, if `anyones`, the latest."""
        owner = _owner()
        if owner not in self and anyones:
            owner = next(reversed(list(self)), None)
        if not (stack := self.get(owner)):
            return None
        if len(stack) == 1:
            del self[owner]
        return stack.pop()


def _owner() -> object:
    asyncio = sys.modules.get("asyncio")
    task = asyncio.current_task() if asyncio and asyncio._get_running_loop() else None
    return task or get_ident()
