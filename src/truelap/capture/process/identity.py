"""The place of this process in the job around it, and its messages to the user."""

import os
import re
import sys
import threading
from contextlib import suppress
from dataclasses import dataclass, field

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "TORCHELASTIC_RUN_ID", "WORLD_SIZE")
_WORKER_COMMAND = re.compile(
    r" -c from (multiprocessing|multiprocess|joblib|loky)\b|\bpopen_loky_|_inductor.compile_worker"
)


@dataclass(eq=False)
class Process:
    """The part that this process plays in one session."""

    thread: threading.Thread
    """The only thread that may start and stop the profilers."""
    run_started_ns: int
    is_worker: bool
    """Whether it runs tasks for another process, and so records only laps and fallbacks."""
    is_block: bool
    """Whether the session is a `with truelap.profile()` block, and not the whole program."""
    has_peers: bool = False
    """Whether it is a rank of a job, whose other ranks wait while it pauses."""
    is_starting: bool = False
    """True while sources attach to the modules that were imported before the session began."""
    spent: list[object] | None = None
    """Takes each stopped profiler, if someone has a better moment than now to free its events."""
    pid: int = field(default_factory=os.getpid)

    @property
    def is_current(self) -> bool:
        """False only in a child that was forked without Python's fork hooks."""
        return os.getpid() == self.pid


def log(message: str) -> None:
    """Print a line of `--verbose`, with any control characters escaped."""
    printable = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in message)
    with suppress(Exception):
        sys.stderr.write(f"truelap: {printable}\n")


def warn(message: str) -> None:
    """Print a warning. `warnings.warn` would raise into a program run with `-W error`."""
    with suppress(Exception):
        print(f"truelap: warning: {message}", file=sys.stderr)


def rank_in_environment() -> int | None:
    """Return the rank that a launcher has given this process, if any."""
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)


def job_identity() -> list[str | None]:
    """Return the environment's values that all the processes of one job share."""
    return [os.environ.get(name) for name in _JOB_VARIABLES]


def was_started_as_worker() -> bool:
    """Return whether a pool or a DataLoader started this interpreter to run its tasks."""
    return _WORKER_COMMAND.search(" ".join(sys.orig_argv)) is not None


def is_truelap_command() -> bool:
    """Return whether this is the `truelap` command, which is itself never part of a run."""
    arguments = sys.orig_argv[1:]
    while arguments and re.fullmatch(r"-[a-bd-ln-zA-Z]+", arguments[0]):
        arguments = arguments[2 if arguments[0] in ("-W", "-X") else 1 :]
    program = os.path.basename(arguments[0]) if arguments else ""
    return arguments[:2] == ["-m", "truelap"] or program in ("truelap", "truelap.exe")
