"""One session of the program's, from its creation until its profile has been collected."""

import shutil
import time
import weakref
from pathlib import Path
from typing import Any

from truelap.capture.sources.ort.explain import Explainer, Providers, ran_on_cpu
from truelap.capture.sources.ort.size import count_nodes
from truelap.model.onnx import EVENT_BUDGET, Facts, accelerators, profile_start, write_profile

_EVENTS_BESIDE_NODES = 2


class Watched:
    """It does not keep the session alive: one that is freed writes its profile as it goes."""

    def __init__(self, asked: Providers, *, is_programs_own: bool) -> None:
        self.asked, self.is_programs_own = asked, is_programs_own
        self.facts = Facts()
        self.folder: Path | None = None
        """Where its profile is written, if it is profiled."""
        self.runs = 0
        self.is_full = self.is_collected = False
        self._native: weakref.ref[Any] | None = None
        self._start_ns = time.time_ns()
        self._model: str | bytes | None = None
        self._most_runs = 0

    def begin(self, session: Any, facts: Facts, plugins: dict[str, str]) -> None:
        """Take in what is known once the session exists."""
        self.facts, self._plugins = facts, plugins
        # The runtime's own object outlives the session for as long as a binding refers to it.
        self._native = weakref.ref(session._sess)
        self._start_ns = profile_start(session.get_profiling_start_time_ns(), self._start_ns)
        self._level = int(session.get_session_options().graph_optimization_level)
        model = session._model_bytes or str(Path(session._model_path).absolute())
        if accelerators(facts.providers):
            self._model = model
        if self.folder:
            self._most_runs = EVENT_BUDGET // (count_nodes(model) + _EVENTS_BESIDE_NODES)

    def count_run(self) -> bool:
        """Whether a run that has just ended was profiled. The last within the budget stops it."""
        if self._native is None:
            return False
        self.runs += 1
        if self.runs >= self._most_runs and not self.is_programs_own:
            self.is_full = True
            self.stop()
        return True

    def stop(self) -> None:
        """Have the runtime write the profile, unless the program asked for it itself."""
        native, self._native = self._native and self._native(), None
        if native is not None and not self.is_programs_own:
            native.end_profiling()

    def keep_copy(self, path: Path) -> None:
        """Read the program's own profile too."""
        if self.folder and not self.is_collected:
            shutil.copyfile(path, self.folder / "profile.json")

    def has_cpu_nodes_to_explain(self) -> bool:
        """Whether any node ran on the CPU beside another provider."""
        return self._model is not None and any(map(ran_on_cpu, self._profiles()))

    def reasons(self, explainer: Explainer) -> dict[str, str]:
        """Why the runtime leaves nodes of this model on the CPU."""
        if self._model is None:
            return {}
        providers = {name: self.asked.get(name, {}) for name in self.facts.providers}
        return explainer.why_on_cpu(self._model, providers, self._level, self._plugins)

    def collect(self, target: Path, facts: Facts) -> bool:
        """Move the profile into a window. Returns whether there was one."""
        profiles = self._profiles()
        for raw in profiles:
            write_profile(raw, target, self._start_ns, facts)
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.is_collected, self._model = True, None
        return bool(profiles)

    def _profiles(self) -> list[Path]:
        files = self.folder.glob("profile*.json") if self.folder else ()
        return [file for file in files if file.stat().st_size]
