"""Measuring in a process of its own, so that a crash of the runtime is only a message."""

import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from truelap.errors import TruelapError
from truelap.model.stored.run_folder import unrecorded_environment
from truelap.onnx.job import Job, Measured

STAGES = ("reading", "creating", "running", "timing", "profiling")
"""The first word of what the other process announces, in order."""

_START = (
    "import pickle, sys; sys.path[:] = pickle.load(sys.stdin.buffer); "
    "from truelap.onnx.child_process import serve; serve()"
)
_TICK_S = 0.1
_LAST_WORDS = 300


def measure_apart(job: Job, advance: Callable[[float], None]) -> Measured:
    """`advance` is told now and then how many more of the `STAGES` are over."""
    try:
        (job.folder / "job").write_bytes(pickle.dumps(sys.path) + pickle.dumps(job))
    except (AttributeError, TypeError, pickle.PicklingError) as error:
        raise TruelapError(f"an input is no plain data ({error}); give NumPy arrays") from error
    with (
        (job.folder / "job").open("rb") as question,
        (job.folder / "log").open("wb") as log,
        subprocess.Popen(
            [sys.executable, "-P", "-c", _START],
            stdin=question,
            stdout=log,
            stderr=log,
            env=unrecorded_environment() | {"ORT_DISABLE_TELEMETRY": "1", "TRUELAP_DISABLE": "1"},
        ) as child,
    ):
        try:
            over = 0
            while not _has_ended(child):
                stage = _text(job.folder / "stage").partition(" ")[0]
                now = STAGES.index(stage) if stage in STAGES else over
                advance(now - over)
                over = now
        finally:
            child.kill()
    # A runtime that crashes only as the process exits has done its work by then.
    if not (job.folder / "answer").exists():
        raise TruelapError(_crash(job, child.returncode))
    answer: Measured | TruelapError = pickle.loads((job.folder / "answer").read_bytes())
    if isinstance(answer, TruelapError):
        raise answer
    return answer


def serve() -> None:
    """The other process's side."""
    from truelap.onnx.measure import measure

    job: Job = pickle.load(sys.stdin.buffer)
    parent = os.getppid()

    def announce(stage: str) -> None:
        if os.getppid() != parent:
            sys.exit("truelap has gone")
        (job.folder / "stage").write_text(stage, "utf-8")

    answer: Measured | TruelapError
    try:
        answer = measure(job, announce)
    except TruelapError as error:
        answer = TruelapError(str(error))
    (job.folder / "draft").write_bytes(pickle.dumps(answer))
    (job.folder / "draft").replace(job.folder / "answer")


def _has_ended(child: "subprocess.Popen[bytes]") -> bool:
    try:
        child.wait(_TICK_S)
    except subprocess.TimeoutExpired:
        return False
    return True


def _crash(job: Job, status: int) -> str:
    stage = _text(job.folder / "stage") or "starting"
    if status == 1:
        cause = _text(job.folder / "log").rpartition("\n")[2][-_LAST_WORDS:]
        return f"{job.label}: the process that runs it failed while {stage}: {cause}"
    how = next((it.name for it in signal.Signals if it == -status), f"exit status {status}")
    if how == "SIGKILL":
        step = "It may have run out of memory: try a smaller --batch or --dim"
    else:
        step = "Try other inputs (--input, --dim), --optimize disable, or another --provider"
    return f"{job.label}: ONNX Runtime crashed ({how}) while {stage}. {step}"


def _text(path: Path) -> str:
    return path.read_text("utf-8", errors="replace").strip() if path.exists() else ""
