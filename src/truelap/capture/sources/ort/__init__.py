"""ONNX Runtime, through the profiler of each session that the program creates."""

import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from truelap.capture.patches import Around
from truelap.capture.source import Source
from truelap.capture.sources.ort.explain import Explainer, named_providers, plugin_libraries
from truelap.capture.sources.ort.watched import Watched
from truelap.model.fallbacks import CALLS
from truelap.model.notes import counted
from truelap.model.onnx import DEEMED_FASTER, SYSTEM, Facts, accelerators, unavailable
from truelap.model.user_code import user_line

_RUN_METHODS = ("run", "run_async", "run_with_iobinding", "run_with_ort_values")
_MOST_SESSIONS = 200
_NOTES = {
    "older-session": "An ONNX Runtime session was run that was not being profiled. The runtime "
    "profiles a session only from its creation, and only once: create it while truelap records.",
    "own-profiler": "The program profiles an ONNX Runtime session itself, and had not ended that "
    "profile. `truelap report` reads the file that it saves.",
    "capped": f"Only the first {_MOST_SESSIONS} ONNX Runtime sessions were profiled.",
}


class OrtSource(Source):
    """The runtime profiles a session from its creation and cannot start again once stopped.

    So each profile is collected once: when it has used up its budget of events or when a
    window closes, whichever is first.
    """

    MODULE = "onnxruntime"
    RECORDS = ("operators", "fallbacks")

    def attach(self) -> None:
        """Watch sessions being made, run and profiled."""
        self._window: Path | None = None
        self._opened_ns = 0
        self._scratch: Path | None = None
        self._pending: list[Watched] = []
        self._current: WeakKeyDictionary[Any, Watched | None] = WeakKeyDictionary()
        self._errors: WeakKeyDictionary[Any, tuple[list[str], str]] = WeakKeyDictionary()
        self._noted: set[str] = set()
        self._lock, self._explainer = threading.RLock(), Explainer()
        kind = self.module.InferenceSession
        # `set_providers` and the runtime's own retry come through here too, unlike `__init__`.
        self.patches.wrap(kind, "_create_inference_session", self._create)
        base = next(it for it in kind.__mro__ if "run" in vars(it))
        self.patches.wrap(base, "end_profiling", self._end_profiling)
        for name in _RUN_METHODS:
            if hasattr(base, name):
                self.patches.wrap(base, name, self._run)
        self.patches.on_undo(self._abandon)

    def open(self, window: Path) -> None:
        """Sessions are profiled whether or not a window is open; this says where they go."""
        self._window, self._opened_ns = window, time.time_ns()

    def close(self) -> None:
        """End every profile, and put it in the window."""
        window, self._window = self._window, None
        if window is None:
            return
        pending, self._pending = self._pending, []
        for place, watched in enumerate(pending):
            watched.stop()
            facts = replace(watched.facts, since_ns=self._opened_ns)
            if watched.has_cpu_nodes_to_explain():
                facts = replace(facts, reasons=watched.reasons(self._explainer))
            written = watched.collect(window / f"onnxruntime-{place}.json", facts)
            if not written and watched.is_programs_own:
                self._note("own-profiler")
            if watched.is_full:
                self.session.note(
                    "capped",
                    f"Profiled the first {counted(watched.runs, 'run')} of "
                    f"{facts.model or 'an ONNX Runtime session'} and no more, because the runtime "
                    "keeps every event in memory. Any later runs are in no table.",
                )

    def _create(self, original: Around, session: Any, /, *args: Any, **kwargs: Any) -> Any:
        made: list[Watched] = []
        asked = dict(zip(("providers", "provider_options"), args, strict=False)) | kwargs
        with ExitStack() as changes:
            self.safely(lambda: made.append(self._prepare(session, asked, changes)))()
            try:
                result = original(session, *args, **kwargs)
            except Exception as error:
                # The runtime may now try again without the providers that were asked for.
                for watched in made:
                    self._errors[session] = (list(watched.asked), str(error))
                raise
        for watched in made:
            self.safely(partial(self._created, session, watched))()
        return result

    def _prepare(self, session: Any, asked: dict[str, Any], changes: ExitStack) -> Watched:
        if earlier := self._current.pop(session, None):
            earlier.stop()
        if (options := session._sess_options) is not None:
            # Another thread may be making a session from the same options, changed as below.
            changes.enter_context(self._lock)
        watched = Watched(
            named_providers(asked.get("providers"), asked.get("provider_options")),
            is_programs_own=bool(options and options.enable_profiling),
        )
        by_options = options and getattr(options, "has_providers", bool)()
        if self.session.options.only and not (accelerators(watched.asked) or by_options):
            return watched
        if len(self._pending) >= _MOST_SESSIONS:
            self._note("capped")
            return watched
        watched.folder = Path(tempfile.mkdtemp(dir=self._scratch_folder()))
        if not watched.is_programs_own:
            changes.enter_context(self._profiling(session, watched.folder))
        return watched

    @contextmanager
    def _profiling(self, session: Any, folder: Path) -> Iterator[None]:
        """The program's options cannot be copied, so they are changed only for the creation."""
        theirs = session._sess_options
        options = session._sess_options = theirs or self.module.SessionOptions()
        prefix = options.profile_file_prefix
        options.enable_profiling, options.profile_file_prefix = True, str(folder / "profile")
        try:
            yield
        finally:
            for each in (options, session._sess_options):
                each.enable_profiling, each.profile_file_prefix = False, prefix
            if session._sess_options is options:
                session._sess_options = theirs

    def _created(self, session: Any, watched: Watched) -> None:
        loaded = list(session.get_providers())
        first_asked, error = self._errors.pop(session, ([], None))
        missing = [it for it in accelerators([*first_asked, *watched.asked]) if it not in loaded]
        plugins, available = plugin_libraries(self.module), self.module.get_available_providers()
        facts = Facts(
            model=os.path.basename(session._model_path) if session._model_path else None,
            providers=loaded,
            unavailable={
                name: self._explainer.why_unavailable(name, available, error) for name in missing
            },
            source=user_line(),
            only_fallbacks=bool(self.session.options.only),
        )
        watched.begin(session, facts, plugins)
        self._current[session] = watched if watched.folder else None
        if watched.folder:
            self._pending.append(watched)
        if rows := [unavailable(*it, facts.source) for it in facts.unavailable.items()]:
            self.session.add_rows(CALLS, rows)
        if self.session.options.verbose:
            self._log(watched)

    def _run(self, original: Around, session: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = original(session, *args, **kwargs)
        self.safely(partial(self._ran, session))()
        return result

    def _ran(self, session: Any) -> None:
        watched = self._current.get(session)
        if watched and watched.count_run():
            return
        missed = session not in self._current or (watched and watched.is_collected)
        wanted = not self.session.options.only or accelerators(session.get_providers())
        if missed and wanted and self._window:
            self._note("older-session")

    def _end_profiling(self, original: Around, session: Any, /) -> Any:
        """The program gets what it would have without truelap: its own file, or none."""
        watched = self._current.get(session)
        if watched and not watched.is_programs_own:
            self.safely(watched.stop)()
        path = original(session)
        if watched and path:
            self.safely(partial(watched.keep_copy, Path(path)))()
        return path

    def _log(self, watched: Watched) -> None:
        facts = watched.facts
        where = f" at {facts.source}" if facts.source else ""
        lines = [f"{name} failed to load{where}: {why}" for name, why in facts.unavailable.items()]
        for key, why in watched.reasons(self._explainer).items():
            if key.startswith("op ") and DEEMED_FASTER not in why:
                lines.append(f"{key.removeprefix('op ')} was left on the CPU{where}: {why}")
        for line in lines:
            printable = "".join(it if it.isprintable() else ascii(it)[1:-1] for it in line)
            with suppress(Exception):
                sys.stderr.write(f"truelap: {SYSTEM}: {printable}\n")

    def _note(self, kind: str) -> None:
        if kind not in self._noted:
            self._noted.add(kind)
            self.session.note(kind, _NOTES[kind])

    def _scratch_folder(self) -> Path:
        with self._lock:
            if self._scratch is None:
                # Inside the run's folder, it goes with the rest even if the program is killed.
                parent = self._window.parent if self._window else None
                self._scratch = Path(tempfile.mkdtemp(prefix="onnxruntime-", dir=parent))
            return self._scratch

    def _abandon(self) -> None:
        while self._pending:
            with suppress(Exception):
                self._pending.pop().stop()
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)
