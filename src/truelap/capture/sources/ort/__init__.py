"""ONNX Runtime, through the profiler of each session that the program creates."""

import _thread
import os
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from truelap.base.user_code import user_line
from truelap.capture.process.patches import Around
from truelap.capture.source import Source
from truelap.capture.sources.ort import forks
from truelap.capture.sources.ort.accounts import Account, Accounts
from truelap.capture.sources.ort.explain import Explainer, named_providers, plugin_libraries
from truelap.capture.sources.ort.watched import Watched
from truelap.model.fallbacks import CALLS
from truelap.model.onnx.sessions import DEEMED_FASTER, SYSTEM, Facts, accelerators, unavailable

_RUN_METHODS = (
    *("run", "run_async", "run_with_iobinding"),
    *("run_with_ort_values", "run_with_ortvaluevector"),
)
_FEWEST_SAMPLE_RUNS = 3
_OLDER_SESSION = (
    "An ONNX Runtime session that was made before the recording began has no nodes and no "
    "fallbacks here. The runtime profiles a session only from its creation: create it while "
    "truelap records."
)


class OrtSource(Source):
    """Turns each session's profiler on as it is made, and times its runs."""

    MODULE = "onnxruntime"
    RECORDS = ("operators", "fallbacks")

    def attach(self) -> None:
        """Watch sessions being made, run and profiled."""
        self.forget()
        kind = self.module.InferenceSession
        # `set_providers` and the runtime's own retry come through here too, unlike `__init__`.
        self.patches.wrap(kind, "_create_inference_session", self._create)
        base = next(it for it in kind.__mro__ if "run" in vars(it))
        self.patches.wrap(base, "end_profiling", self._end_profiling)
        for name in _RUN_METHODS:
            if hasattr(base, name):
                self.patches.wrap(base, name, self._run)
        self.patches.on_undo(self._finish)

    def forget(self) -> None:
        """Start from nothing, as a forked child must: its parent reports what came before."""
        self._scratch: Path | None = None
        self._current: WeakKeyDictionary[Any, Account] = WeakKeyDictionary()
        self._errors: WeakKeyDictionary[Any, tuple[list[str], str]] = WeakKeyDictionary()
        self._lock, self._explainer = threading.RLock(), Explainer()
        self._accounts = Accounts(self.session, self._explainer)

    def open(self, window: Path) -> None:
        """The profiles that end from now on go into this window."""
        if not self.session.options.only:
            self._accounts.open(window)

    def close(self) -> None:
        """End each profile that has runs in the window."""
        self._accounts.close()

    def flush(self) -> None:
        """Hand over the fallbacks so far. Only a worker waits for a profile to be studied."""
        if self.session.is_worker:
            # It may be killed as soon as it has sent the result that this flush precedes.
            self._accounts.end_samples(1)
            self._accounts.study(wait=True)
            return
        self._accounts.end_samples(_FEWEST_SAMPLE_RUNS)
        self._accounts.flush()
        if self._accounts.unstudied():
            # No thread can start as the interpreter exits; `_finish` then does the work.
            with suppress(RuntimeError):
                # `threading` is not told, since some programs wait for all that it lists.
                _thread.start_new_thread(self.safely(self._accounts.study), ())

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
            earlier.watched.stop()
        if (options := session._sess_options) is not None:
            # Another thread may be making a session from the same options, changed as below.
            changes.enter_context(self._lock)
        watched = Watched(
            named_providers(asked.get("providers"), asked.get("provider_options")),
            is_programs_own=bool(options and options.enable_profiling),
        )
        by_options = options and getattr(options, "has_providers", bool)()
        watched.wants_operators = not self.session.options.only and self._accounts.has_room()
        watched.is_sample = self.session.is_worker or not watched.wants_operators
        if watched.wants_operators or accelerators(watched.asked) or by_options:
            watched.folder = self._new_folder()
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
            model=_model_name(session),
            providers=loaded,
            unavailable={
                name: self._explainer.why_unavailable(name, available, error) for name in missing
            },
            source=user_line(),
        )
        watched.begin(session, facts, plugins)
        forks.guard(session, watched)
        self._current[session] = self._accounts.enter(watched)
        if rows := [unavailable(*it, facts.source).row() for it in facts.unavailable.items()]:
            self.session.add_rows(CALLS, rows)
        if self.session.options.verbose:
            self._log(watched)

    def _run(self, original: Around, session: Any, /, *args: Any, **kwargs: Any) -> Any:
        failed, start = True, time.perf_counter_ns()
        try:
            result = original(session, *args, **kwargs)
            failed = False
            return result
        finally:
            ns = time.perf_counter_ns() - start
            self.session.attempt(self, partial(self._ran, session, ns, failed=failed))

    def _ran(self, session: Any, ns: int, *, failed: bool) -> None:
        if account := self._current.get(session) or self._older(session):
            self._accounts.count_run(account, ns, failed=failed)

    def _older(self, session: Any) -> Account | None:
        """A session that a parent process made, or that was made before the recording began."""
        with self._lock:
            if session in self._current or getattr(session, "_sess", None) is None:
                return self._current.get(session)
            if (watched := forks.adopt(session, self._new_folder)) is None:
                watched, providers = Watched({}), session.get_providers()
                watched.begin(session, Facts(model=_model_name(session), providers=providers), {})
                if not self.session.options.only or accelerators(providers):
                    self._accounts.note("older-session", _OLDER_SESSION)
            account = self._current[session] = self._accounts.enter(watched)
            return account

    def _end_profiling(self, original: Around, session: Any, /) -> Any:
        """The program gets what it would have without truelap: its own file, or none."""
        account = self._current.get(session)
        if account:
            self.safely(account.watched.stop)()
        path = original(session)
        if account and path:
            self.safely(partial(account.watched.keep_copy, Path(path)))()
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

    def _new_folder(self) -> Path:
        with self._lock:
            if self._scratch is None:
                # Inside the run's folder, it goes with the rest even if the program is killed.
                home = self.session.journal.folder
                home.mkdir(exist_ok=True)
                self._scratch = Path(tempfile.mkdtemp(prefix="onnxruntime-", dir=home))
        return Path(tempfile.mkdtemp(dir=self._scratch))

    def _finish(self) -> None:
        # A forked child must leave its parent's profiles and files alone.
        if not self.session.is_ours:
            return
        try:
            self._accounts.finish()
        except Exception as error:
            self.session.note("source-failed", f"Lost the last of {SYSTEM}'s fallbacks: {error}")
        if self._scratch:
            shutil.rmtree(self._scratch, ignore_errors=True)


def _model_name(session: Any) -> str | None:
    path = getattr(session, "_model_path", None)
    return os.path.basename(path) if path else None
