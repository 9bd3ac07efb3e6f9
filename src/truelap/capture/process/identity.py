"""What this process is to the job around it."""

import os
import re
import sys
from contextlib import suppress

_RANK_VARIABLES = ("RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "SLURM_PROCID")
_JOB_VARIABLES = ("SLURM_JOB_ID", "SLURM_RESTART_COUNT", "TORCHELASTIC_RUN_ID", "WORLD_SIZE")
_WORKER_COMMAND = re.compile(
    r" -c from (multiprocessing|multiprocess|joblib|loky)\b|\bpopen_loky_|_inductor.compile_worker"
)


def warn(message: str) -> None:
    """Tell the user. `warnings.warn` would raise into a program run with `-W error`."""
    with suppress(Exception):
        print(f"truelap: warning: {message}", file=sys.stderr)


def rank_in_environment() -> int | None:
    """The rank that a launcher has given this process."""
    values = (os.environ.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal()), None)


def job_identity() -> list[str | None]:
    """What all the processes of one job agree on."""
    return [os.environ.get(name) for name in _JOB_VARIABLES]


def was_started_as_worker() -> bool:
    """Whether a pool or a DataLoader started this interpreter, to run tasks for a program."""
    return _WORKER_COMMAND.search(" ".join(sys.orig_argv)) is not None


def is_truelap_command() -> bool:
    """Whether this is the `truelap` command, which launches and reads runs but is part of none."""
    arguments = sys.orig_argv[1:]
    while arguments and re.fullmatch(r"-[a-bd-ln-zA-Z]+", arguments[0]):
        arguments = arguments[2 if arguments[0] in ("-W", "-X") else 1 :]
    program = os.path.basename(arguments[0]) if arguments else ""
    return arguments[:2] == ["-m", "truelap"] or program in ("truelap", "truelap.exe")
