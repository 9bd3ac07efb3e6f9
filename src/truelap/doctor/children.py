"""Run a child process for each framework and device, side by side, under one time limit.

Only a framework can list its devices, and it may crash or hang as it does. So each framework's
first child checks the CPU and lists the other devices, which then get children of their own.
"""

import json
import pickle
import signal
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from truelap.doctor.worker import FAILED, SET_UP, SKIPPED, check_device
from truelap.doctor.workloads import CPU
from truelap.launch.child_process import running_worker

_VARIABLES = {
    "ORT_DISABLE_TELEMETRY": "1",
    # The children share the machine, so none may take most of a GPU's memory or spin on each core.
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "OMP_NUM_THREADS": "1",
    "POLARS_MAX_THREADS": "1",
}
_POLL_S = 0.1
_MAX_LOG_LENGTH = 300


@dataclass(frozen=True)
class Outcome:
    """The outcome of one check. `detail` is what it saw, or why it was skipped."""

    framework: str
    version: str | None
    device: str | None
    hardware: str | None
    check: str
    status: str
    detail: str


def check_frameworks(frameworks: Iterable[str], seconds: float) -> list[Outcome]:
    """Check each framework on each of its devices. What has not ended after `seconds` fails."""
    frameworks, deadline = list(frameworks), time.monotonic() + seconds
    children: dict[tuple[str, str], _Child] = {}
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="truelap-")))
        wanted = [(name, CPU) for name in frameworks if find_spec(name)]
        while True:
            for key in wanted:
                children[key] = _Child(*key, folder, stack)
            is_running = any(child.process.poll() is None for child in children.values())
            listed = {(it.framework, device) for it in children.values() for device in it.devices()}
            wanted = sorted(listed - children.keys())
            if not (is_running or wanted) or time.monotonic() > deadline:
                break
            time.sleep(_POLL_S)
        found = [outcome for child in children.values() for outcome in child.outcomes(seconds)]
    found += [
        Outcome(name, None, kind, None, SET_UP, FAILED, _late(seconds)) for name, kind in wanted
    ]
    for name in frameworks:
        if not any(outcome.framework == name for outcome in found):
            why = "it has no device here" if find_spec(name) else "it is not installed"
            found.append(Outcome(name, None, None, None, SET_UP, SKIPPED, why))
    return sorted(found, key=lambda outcome: frameworks.index(outcome.framework))


class _Child:
    def __init__(self, framework: str, device: str, parent: Path, stack: ExitStack) -> None:
        """Start the process. `stack` kills it."""
        self.framework, self._device = framework, device
        folder = parent / f"{framework}-{device}"
        folder.mkdir()
        self._answers, self._log = folder / "answers", folder / "log"
        self._answers.touch()
        call = pickle.dumps(partial(check_device, framework, device, self._answers))
        # A child that is killed cannot remove its temporary files, so they go in our folder.
        variables = _VARIABLES | {"TMPDIR": str(folder)}
        self.process = stack.enter_context(running_worker(call, variables, self._log))

    def devices(self) -> list[str]:
        return [device for line in self._lines() for device in line.get("devices", ())]

    def outcomes(self, seconds: float) -> Iterator[Outcome]:
        """Yield the answers. A check that was cut short fails, and those after it are skipped."""
        status, lines = self.process.poll(), self._lines()
        facts = {key: value for line in lines for key, value in line.items()}
        checks = facts.get("checks", [SET_UP])
        answers = [line["outcome"] for line in lines if "outcome" in line]
        cause = _late(seconds) if status is None else self._crash(status)
        if len(answers) < len(checks):
            answers.append((FAILED, cause))
            answers += [(SKIPPED, "its process had stopped")] * (len(checks) - len(answers))
        elif status != 0:
            checks, answers = [*checks, "exit"], [*answers, (FAILED, cause)]
        where = (self.framework, facts.get("version"), self._device, facts.get("hardware") or None)
        for check, answer in zip(checks, answers, strict=True):
            yield Outcome(*where, check, *answer)

    def _lines(self) -> list[dict[str, Any]]:
        *whole_lines, _ = self._answers.read_text("utf-8").split("\n")
        return [json.loads(line) for line in whole_lines]

    def _crash(self, status: int) -> str:
        how = next((it.name for it in signal.Signals if it == -status), f"exit status {status}")
        last = self._log.read_text("utf-8", errors="replace").strip().rpartition("\n")[2]
        return f"its process ended with {how}" + (f": {last[-_MAX_LOG_LENGTH:]}" if last else "")


def _late(seconds: float) -> str:
    return f"it had not ended after {seconds:g} s; on a slow machine, raise --timeout"
