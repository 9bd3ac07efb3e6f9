"""Local worker processes.

`multiprocessing` would either fork a process that has threads, or import the user's main
script again. These workers are fresh interpreters that import only what their tasks need.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from typing import IO, Any, TypeVar, cast

from truelap.model.run_folder import unrecorded_environment

T = TypeVar("T")

_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from truelap.readers.workers import serve; serve()"


def core_count() -> int:
    """The cores that this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_worker() -> bool:
    """Whether this process is one of the workers, whose cores are all spoken for."""
    return _BOOT in sys.orig_argv


class Workers(Executor):
    """Runs picklable functions in processes that start at once. One that dies is replaced."""

    def __init__(self, count: int) -> None:
        self._idle: queue.SimpleQueue[_Worker] = queue.SimpleQueue()
        for _ in range(count):
            self._idle.put(_Worker())
        self._threads = ThreadPoolExecutor(count, thread_name_prefix="truelap")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queue a call."""
        return self._threads.submit(self._run, fn, args, kwargs)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Drop what is queued, finish what is running, and end the processes."""
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().end()

    def _run(self, *task: Any) -> Any:
        worker = self._idle.get()
        try:
            failed, outcome = worker.ask(task)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            worker.end()
            worker = _Worker()
            raise BrokenExecutor("its worker process died") from error
        finally:
            self._idle.put(worker)
        if failed:
            raise outcome
        return outcome


class _Worker:
    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _BOOT, *map(os.path.abspath, sys.path), _our_parent()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=unrecorded_environment() | _ONE_THREAD,
        )
        self._tasks = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        if sys.platform == "linux":
            import fcntl

            # A whole block then crosses in one write, and not in a dozen turns.
            with suppress(OSError):
                fcntl.fcntl(self._tasks, fcntl.F_SETPIPE_SZ, 1 << 20)

    def ask(self, task: object) -> tuple[bool, Any]:
        self._tasks.write(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        self._tasks.flush()
        answer: tuple[bool, Any] = pickle.load(self._answers)
        return answer

    def end(self) -> None:
        self._process.kill()
        with suppress(OSError), self._process:
            pass


def serve() -> None:
    """A worker's life: answer tasks until the parent hangs up."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tasks, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError):
        while True:
            function, args, kwargs = pickle.load(tasks)
            try:
                answer = (False, function(*args, **kwargs))
            except Exception as error:
                answer = (True, error)
            answers.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            answers.flush()


def _our_parent() -> str:
    """Where truelap is, which an editable install may keep off `sys.path`."""
    return os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
