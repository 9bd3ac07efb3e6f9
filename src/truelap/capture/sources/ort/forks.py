"""A forked child inherits each running profile, with the parent's open file to write it to.

The child is given another file in its place, so that neither spoils the other's profile.
"""

import copy
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from truelap.capture.sources.ort.watched import Watched

_ours: WeakKeyDictionary[Any, Watched] = WeakKeyDictionary()
_inherited: WeakKeyDictionary[Any, tuple[Watched, int]] = WeakKeyDictionary()
"""The parent's sessions, each with the descriptor to which its profile will be written."""


def guard(session: Any, watched: Watched) -> None:
    """Keep children away from this session's file."""
    _ours[session] = watched


def adopt(session: Any, new_folder: Callable[[], Path]) -> Watched | None:
    """Go on with the profile of a session that came from the parent, if it has one."""
    parents, descriptor = _inherited.pop(session, (None, -1))
    if parents is None or not _leads_to(descriptor, os.devnull):
        return None
    watched = copy.copy(parents)
    watched.folder, watched.inherited_runs = new_folder(), parents.runs
    watched.is_sample = True
    _redirect(descriptor, watched.folder / "profile.json")
    guard(session, watched)
    return watched


def _disown_all() -> None:
    while _ours:
        session, watched = _ours.popitem()
        if watched.folder and watched.is_recording and not watched.is_programs_own:
            with suppress(OSError, StopIteration):
                file = next(watched.folder.glob("profile*.json"))
                open_now = map(int, os.listdir("/dev/fd"))
                descriptor = next(it for it in open_now if _leads_to(it, file))
                _redirect(descriptor, os.devnull)
                _inherited[session] = (watched, descriptor)


def _leads_to(descriptor: int, path: str | Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _redirect(descriptor: int, path: str | Path) -> None:
    with open(path, "wb") as file:
        os.dup2(file.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_disown_all)
