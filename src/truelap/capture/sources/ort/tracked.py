"""Tracks one of the program's sessions, and the one profile that the runtime allows it."""

import copy
import mmap
import os
import shutil
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, ref

from truelap.base.protobuf import MALFORMED, decode
from truelap.capture.process.memory import peak_bytes
from truelap.capture.sources.ort.explain import Explainer, Providers
from truelap.capture.sources.ort.sample import Tally
from truelap.model.onnx import sessions as onnx

_EVENTS_BESIDE_NODES = 2
_BYTES_PER_EVENT = 2_000
_MIN_NS_PER_EVENT = 5_000
_SAMPLE_RUNS = 50
_profiled: WeakKeyDictionary[Any, "TrackedSession"] = WeakKeyDictionary()
_inherited: WeakKeyDictionary[Any, tuple["TrackedSession", int]] = WeakKeyDictionary()
"""The parent's sessions, each with the descriptor to which its profile will be written."""
_MODEL_GRAPH, _GRAPH_NODE, _NODE_ATTRIBUTE, _ATTRIBUTE_GRAPH = 7, 1, 5, 6
_GUESSED_NODES = 1000


class Size(NamedTuple):
    """A model's size. A body's nodes count once, though a loop may run them many times."""

    nodes: int
    has_bodies: bool


def size_of(model: str | bytes) -> Size:
    """Count a model's nodes, without the onnx package or its weights. Guess for another format."""
    try:
        if isinstance(model, bytes):
            data = memoryview(model)
        else:
            with open(model, "rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        depths = list(_node_depths(decode(data)[_MODEL_GRAPH], 0))
    except (*MALFORMED, OSError, RecursionError):
        depths = []
    return Size(len(depths), any(depths)) if depths else Size(_GUESSED_NODES, has_bodies=True)


def _node_depths(graphs: list[memoryview], depth: int) -> Iterator[int]:
    """Yield, for each node in the graphs and their bodies, how many bodies enclose it."""
    for graph in graphs:
        for node in decode(graph)[_GRAPH_NODE]:
            yield depth
            for attribute in decode(node)[_NODE_ATTRIBUTE]:
                yield from _node_depths(decode(attribute)[_ATTRIBUTE_GRAPH], depth + 1)


class TrackedSession:
    """A session's runs and profile. It holds the session weakly, so as not to keep it."""

    def __init__(self, asked: Providers, *, is_programs_own: bool = False) -> None:
        self.asked, self.is_programs_own = asked, is_programs_own
        self.info = onnx.SessionInfo()
        self.tally = Tally(self.info)
        self.needs_first_runs = False
        """Whether a window has seen it run but has no nodes, so the first runs must stand in."""
        self.folder: Path | None = None
        """Where its profile is written, if it is profiled."""
        self.wants_operators = False
        """Whether a window is still to get the profile."""
        self.is_sample = False
        """Whether a few runs will do: for fallbacks alone, and in each of many workers."""
        self.is_recording = False
        self.start_ns = self.created_ns = time.time_ns()
        self.thread = threading.get_native_id()
        self.last_run_ns = 0
        """When the last profiled run ended."""
        self.runs = self.inherited_runs = 0
        """Profiled runs, and how many of them were a parent's before it forked."""
        self.size = Size(0, has_bodies=False)
        self._run_ns = self._peak_bytes = 0
        self._model: str | bytes | None = None

    @property
    def label(self) -> str:
        """The model's name in notes and rows."""
        return self.info.model or onnx.UNNAMED

    @property
    def events(self) -> int:
        """An estimate of the events in the profile."""
        return self.runs * (self.size.nodes + _EVENTS_BESIDE_NODES)

    @property
    def is_freed(self) -> bool:
        """Whether the runtime's own session has been freed."""
        return self._native() is None

    def begin(self, session: Any, info: onnx.SessionInfo) -> None:
        """Store what is known once the session exists."""
        self.info = info
        # The runtime's own object outlives the session for as long as a binding refers to it.
        self._native: ref[Any] = ref(session._sess)

    def begin_profile(
        self, session: Any, plugins: dict[str, str], size: Callable[[str | bytes], Size]
    ) -> None:
        """Store what it takes to bound the session's profile, and to explain its fallbacks."""
        self.is_recording, self._plugins = True, plugins
        self.start_ns = onnx.profile_start(session.get_profiling_start_time_ns(), self.start_ns)
        self._level = int(session.get_session_options().graph_optimization_level)
        model = session._model_bytes or str(Path(session._model_path).absolute())
        self._model = model if onnx.accelerators(self.info.providers) else None
        self.size = size(model)
        _profiled[session] = self

    def when_dropped(self, session: Any, callback: Callable[[], object]) -> None:
        """Call back once the program drops the session, before the runtime's own is destroyed."""
        self._session = ref(session, lambda _: callback())  # The callback lasts as long as this.

    def count_run(self, ns: int) -> None:
        """Count a profiled run that has just ended."""
        self.runs, self.last_run_ns = self.runs + 1, time.time_ns()
        self._run_ns += ns
        if self.runs == 1 and self.size.has_bodies:
            self._peak_bytes = peak_bytes() or 0

    def is_full(self) -> bool:
        """Return whether the profile has had its share of memory, or is a large enough sample."""
        if self.is_sample and self.runs - self.inherited_runs >= _SAMPLE_RUNS:
            return True
        # Nothing says how often a loop has gone round, but its events take time and memory.
        if self.size.has_bodies and self._run_ns >= onnx.EVENT_BUDGET * _MIN_NS_PER_EVENT:
            peak = peak_bytes()
            if peak is None or peak - self._peak_bytes >= onnx.EVENT_BUDGET * _BYTES_PER_EVENT:
                return True
        return self.events >= onnx.EVENT_BUDGET

    def stop(self) -> None:
        """Have the runtime write the profile, unless the program asked for it itself."""
        if self.is_recording and not self.is_programs_own:
            self.is_recording = False
            if (native := self._native()) is not None:
                native.end_profiling()

    def keep_copy(self, path: Path) -> None:
        """Copy the program's own profile, which it has just ended, so that it is read too."""
        if self.folder and self.is_recording:
            self.is_recording = False
            shutil.copyfile(path, self.folder / "profile.json")

    def profile(self) -> Path | None:
        """Return the profile's file, once the runtime has finished writing it."""
        # Another thread may discard it at any moment.
        if (folder := self.folder) and (self.is_freed or not self.is_recording):
            with suppress(OSError):
                return next(filter(_is_complete, folder.glob("profile*.json")), None)
        return None

    def reasons(self, explainer: Explainer) -> dict[str, str]:
        """Return the runtime's reasons for leaving nodes of this model on the CPU."""
        if self._model is None:
            return {}
        providers = {name: self.asked.get(name, {}) for name in self.info.providers}
        return explainer.why_on_cpu(self._model, providers, self._level, self._plugins)

    def discard(self) -> None:
        """Delete the profile, and let go of the model."""
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder = self._model = None


def _is_complete(profile: Path) -> bool:
    with profile.open("rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - len("\r\n]\r\n"), 0))
        return file.read().rstrip().endswith(b"\n]")


def adopt_from_parent(session: Any, new_folder: Callable[[], Path]) -> TrackedSession | None:
    """Return a copy of the parent's record of a session, if its profile can go on here."""
    parents, descriptor = _inherited.pop(session, (None, -1))
    if parents is None or not _is_open_on(descriptor, os.devnull):
        return None
    tracked = copy.copy(parents)
    tracked.folder, tracked.inherited_runs = new_folder(), parents.runs
    tracked.is_sample = True
    _redirect(descriptor, tracked.folder / "profile.json")
    _profiled[session] = tracked
    return tracked


def _after_fork() -> None:
    """Point each inherited profile's descriptor away, so that the parent's file is not spoilt."""
    while _profiled:
        session, tracked = _profiled.popitem()
        if tracked.folder and tracked.is_recording and not tracked.is_programs_own:
            with suppress(OSError, StopIteration):
                file = next(tracked.folder.glob("profile*.json"))
                open_now = map(int, os.listdir("/dev/fd"))
                descriptor = next(number for number in open_now if _is_open_on(number, file))
                _redirect(descriptor, os.devnull)
                _inherited[session] = (tracked, descriptor)


def _is_open_on(descriptor: int, path: str | Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), os.stat(path))
    except OSError:
        return False


def _redirect(descriptor: int, path: str | Path) -> None:
    with open(path, "wb") as file:
        os.dup2(file.fileno(), descriptor, inheritable=False)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
