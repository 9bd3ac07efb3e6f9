"""Syncs, counted by line."""

import threading
from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any

from truelap.base.units import counted
from truelap.base.user_code import is_users
from truelap.model.notes import Note
from truelap.syncs import source
from truelap.syncs.causes import UPLOADS, Cause, advice
from truelap.syncs.place import Place, here, stack

_PREDICTED = Note(
    "prediction",
    "This is a prediction: there is no GPU here, so the program ran on the CPU while truelap "
    "tracked which tensors would be on one.",
)
NO_DEVICE = Note(
    "no-device",
    'Only tensors on a GPU are checked, and there were none. Use .to("cuda") or .cuda() on the '
    "model and its inputs; with find_syncs(), choose the device inside the block.",
)
_MOST_NAMED = 3

_Key = tuple[str, str, str]


@dataclass
class Sync:
    """One call on one line, waiting for one reason."""

    source: str
    op: str
    count: int
    advice: str
    code: str
    inside: list[str] = field(default_factory=list)


@dataclass
class _Upload:
    """Uploads by one path through the program, which has not yet been seen to loop."""

    place: Place
    work: int
    count: int = 0


class Tally:
    """What one search has found so far. `on_new` hears of each new line."""

    def __init__(self, on_new: Callable[[], None] = lambda: None) -> None:
        self.predicted = False
        self.used_gpu = False
        self.refused: str | None = None
        self.work = 0
        """Goes up with each operator that computes on the GPU."""
        self._on_new = on_new
        self._lock = threading.RLock()
        self._notes: dict[str, Note] = {}
        self._syncs: dict[_Key, Sync] = {}
        self._accepted: dict[_Key, Sync] = {}
        self._uploads: dict[object, _Upload] = {}
        source.forget()
        self._outer_loops = _loops()

    def add(self, op: str, cause: Cause) -> None:
        """Count a sync at the current line."""
        place = here()
        with self._lock:
            if count := (self._looping_uploads(place) if cause in UPLOADS else 1):
                self._count(place, op, cause, count)

    def note(self, kind: str, message: str) -> None:
        """Add a note, unless there is one of its kind."""
        self._notes.setdefault(kind, Note(kind, message))

    def to_dict(self) -> dict[str, Any]:
        """The result, as `--format json` gives it."""
        with self._lock:
            notes = [_PREDICTED] * self.predicted + [NO_DEVICE] * (not self.used_gpu)
            notes += [*self._set_up(), *self._notes.values()]
            return {
                "version": 1,
                "predicted": self.predicted,
                "used_gpu": self.used_gpu,
                "syncs": _rows(self._syncs),
                "accepted": _rows(self._accepted),
                "notes": [asdict(note) for note in notes],
            }

    def _count(self, place: Place, op: str, cause: Cause, count: int) -> None:
        rows = self._accepted if source.is_accepted(place.file, place.line) else self._syncs
        key = str(place), op, advice(cause, place.inside)
        if is_new := key not in rows:
            rows[key] = Sync(str(place), op, 0, key[2], source.code_at(place.file, place.line))
        rows[key].count += count
        if place.inside and place.inside not in rows[key].inside:
            rows[key].inside.append(place.inside)
        if is_new:
            self._on_new()

    def _looping_uploads(self, place: Place) -> int:
        """How many uploads this one shows to be in a loop: itself, and any that were held back.

        A library's loop shows as the same path taken again after the GPU has had work.
        `model.to(device)` takes one path many times too, but with no work in between.
        """
        if _loops() - self._outer_loops:
            return 1
        path = tuple((frame.f_code, frame.f_lasti) for frame in stack())
        upload = self._uploads.setdefault(path, _Upload(place, self.work))
        upload.count += 1
        if upload.work == self.work:
            return 0
        count, upload.count = upload.count, 0
        return count

    def _set_up(self) -> list[Note]:
        lines = list(dict.fromkeys(str(it.place) for it in self._uploads.values() if it.count))
        if not lines:
            return []
        named = ", ".join(lines[:_MOST_NAMED]) + ", ..." * (len(lines) > _MOST_NAMED)
        message = (
            f"Blocking uploads outside any loop are not counted: {counted(len(lines), 'line')}"
        )
        return [Note("set-up", f"{message} ({named}).")]


def _loops() -> set[source.Loop]:
    frames = (frame for frame in stack() if is_users(frame.f_code.co_filename))
    return {loop for frame in frames for loop in source.loops_around(frame)}


def _rows(syncs: dict[_Key, Sync]) -> list[dict[str, Any]]:
    return [asdict(sync) for sync in sorted(syncs.values(), key=lambda sync: -sync.count)]
