"""Count the syncs that a search finds, by line, call and cause."""

import linecache
import threading
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any

from truelap.base.units import counted
from truelap.base.user_code import is_user_file
from truelap.model.notes import Note
from truelap.syncs import source
from truelap.syncs.causes import UPLOADS, Cause, advice
from truelap.syncs.source import Location, program_frames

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
_MAX_NAMED = 3

_Key = tuple[str, str, str]  # location, call, advice


@dataclass
class Sync:
    """A row of the report: one call on one line, which waits for one reason."""

    source: str
    op: str
    count: int
    advice: str
    code: str
    inside: list[str] = field(default_factory=list)


@dataclass
class _PendingUploads:
    """Uploads through one call stack, not yet counted because it has not been seen to loop."""

    location: Location
    work: int
    count: int = 0


class Tally:
    """The syncs that one search has found so far. `on_new` is called for each new row."""

    def __init__(self, on_new: Callable[[], None] = lambda: None) -> None:
        self.predicted = False
        self.used_gpu = False
        self.refused: str | None = None
        self.work = 0
        """The number of operators that have computed on the GPU."""
        self._on_new = on_new
        self._lock = threading.RLock()
        self._notes: dict[str, Note] = {}
        self._syncs: dict[_Key, Sync] = {}
        self._accepted: dict[_Key, Sync] = {}
        self._uploads: dict[object, _PendingUploads] = {}
        source.reload_sources()
        self._outer_loops = _enclosing_loops()

    def add(self, op: str, cause: Cause) -> None:
        """Count a sync at the current line."""
        location = source.current_location()
        with self._lock:
            if count := (self._looping_uploads(location) if cause in UPLOADS else 1):
                self._count(location, op, cause, count)

    def note(self, kind: str, message: str) -> None:
        """Add a note, unless there is one of its kind."""
        self._notes.setdefault(kind, Note(kind, message))

    def to_dict(self) -> dict[str, Any]:
        """Return the result, as `--format json` gives it."""
        with self._lock:
            notes = [_PREDICTED] if self.predicted else []
            if not self.used_gpu:
                notes.append(NO_DEVICE)
            notes += [*self._set_up_notes(), *self._notes.values()]
            return {
                "version": 1,
                "predicted": self.predicted,
                "used_gpu": self.used_gpu,
                "syncs": _most_frequent_first(self._syncs),
                "accepted": _most_frequent_first(self._accepted),
                "notes": [asdict(note) for note in notes],
            }

    def _count(self, location: Location, op: str, cause: Cause, count: int) -> None:
        rows = self._accepted if source.is_accepted(location.file, location.line) else self._syncs
        key = str(location), op, advice(cause, location.inside)
        if is_new := key not in rows:
            code = linecache.getline(location.file, location.line).strip()
            rows[key] = Sync(str(location), op, 0, key[2], code)
        rows[key].count += count
        if location.inside and location.inside not in rows[key].inside:
            rows[key].inside.append(location.inside)
        if is_new:
            self._on_new()

    def _looping_uploads(self, location: Location) -> int:
        """Return how many uploads this one shows to be in a loop: itself, and any pending ones.

        A library's loop shows as the same path taken again after the GPU has had work.
        `model.to(device)` takes one path many times too, but with no work in between.
        """
        if _enclosing_loops() - self._outer_loops:
            return 1
        path = tuple((frame.f_code, frame.f_lasti) for frame in program_frames())
        upload = self._uploads.setdefault(path, _PendingUploads(location, self.work))
        upload.count += 1
        if upload.work == self.work:
            return 0
        count, upload.count = upload.count, 0
        return count

    def _set_up_notes(self) -> Iterator[Note]:
        pending = (str(upload.location) for upload in self._uploads.values() if upload.count)
        if lines := list(dict.fromkeys(pending)):
            named = ", ".join([*lines[:_MAX_NAMED], "..."] if len(lines) > _MAX_NAMED else lines)
            which = f"{counted(len(lines), 'line')} ({named})"
            yield Note("set-up", f"Blocking uploads outside any loop are not counted: {which}.")


def _most_frequent_first(syncs: dict[_Key, Sync]) -> list[dict[str, Any]]:
    return [asdict(sync) for sync in sorted(syncs.values(), key=lambda sync: -sync.count)]


def _enclosing_loops() -> set[source.Loop]:
    frames = (frame for frame in program_frames() if is_user_file(frame.f_code.co_filename))
    return {loop for frame in frames for loop in source.loops_around(frame)}
