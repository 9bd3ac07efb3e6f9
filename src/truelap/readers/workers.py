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
import threading
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Executor, Future, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import IO, Any, TypeVar, cast

from truelap.base.gc_threshold import seldom_collected
from truelap.model.stored.run_folder import unrecorded_environment

T = TypeVar("T")
Task = Callable[[], object]
"""A picklable call, such as a `partial` of a module's function."""

_ONE_THREAD = dict.fromkeys(("POLARS_MAX_THREADS", "OPENBLAS_NUM_THREADS"), "1")
_KEEP_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_ARENA_MAX": "1",
}
"""Without these, glibc returns each task's memory to the system, and faults it in for the next."""
_PACKAGE_PARENT = str(Path(__file__).absolute().parents[2])
"""The folder that holds truelap, which an editable install may keep off `sys.path`."""
_PIPE_BYTES = 1 << 20
_BOOT = "import sys; sys.path[:] = sys.argv[1:]; from truelap.readers.workers import serve; serve()"


def is_worker() -> bool:
    """Return whether this process is a worker, in which case all the cores are already in use."""
    return _BOOT in sys.orig_argv


class Workers(Executor):
    """Runs picklable functions in processes that start at once. One that dies is replaced.

    With `ahead`, each gets its next task while it works on one, and so never waits for our GIL.
    """

    def __init__(self, count: int, *, ahead: bool = False) -> None:
        self._idle: queue.SimpleQueue[Worker] = queue.SimpleQueue()
        for worker in [Worker() for _ in range(count)] * (1 + ahead):
            self._idle.put(worker)
        self._threads = ThreadPoolExecutor(self._idle.qsize(), thread_name_prefix="truelap")

    def submit(self, fn: Callable[..., T], /, *args: Any, **kwargs: Any) -> Future[T]:
        """Queue a call."""
        return self._threads.submit(self._run, partial(fn, *args, **kwargs))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = True) -> None:
        """Drop what is queued, finish what is running, and end the processes."""
        self._threads.shutdown(cancel_futures=True)
        while not self._idle.empty():
            self._idle.get().end()

    def _run(self, task: Task) -> Any:
        worker = self._idle.get()
        try:
            failed, outcome = worker.ask(task)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError) as error:
            worker.end()
            worker = Worker()
            raise BrokenExecutor("its worker process died") from error
        finally:
            self._idle.put(worker)
        if failed:
            raise outcome
        return outcome


class Worker:
    """One process, which starts at once and does its tasks in order."""

    def __init__(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-S", "-c", _BOOT, *map(os.path.abspath, sys.path), _PACKAGE_PARENT],
            bufsize=_PIPE_BYTES,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=unrecorded_environment() | _ONE_THREAD | _KEEP_MEMORY,
            process_group=0,  # Ctrl-C is for the parent.
        )
        self._tasks = cast(IO[bytes], self._process.stdin)
        self._answers = cast(IO[bytes], self._process.stdout)
        self._sending, self._receiving = threading.Lock(), threading.Lock()
        if sys.platform == "linux":
            import fcntl

            # A whole block then crosses in one write, and not in a dozen turns.
            with suppress(OSError):
                for pipe in (self._tasks, self._answers):
                    fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def send(self, task: Task) -> None:
        """Hand over a task, which the process begins without any further help from this one."""
        self._tasks.write(pickle.dumps(task, pickle.HIGHEST_PROTOCOL))
        self._tasks.flush()

    def receive(self) -> tuple[bool, Any]:
        """Wait for the next answer: whether the task failed, and its error or result."""
        answer: tuple[bool, Any] = pickle.load(self._answers)
        return answer

    def ask(self, task: Task) -> tuple[bool, Any]:
        """Send a task and return its answer. Threads are answered in the order they sent."""
        with self._sending:
            self.send(task)
            self._receiving.acquire()
        try:
            return self.receive()
        finally:
            self._receiving.release()

    def kill(self) -> None:
        """Have the process begin to end."""
        self._process.kill()

    def end(self) -> None:
        """End the process, and wait until it is gone."""
        self.kill()
        with suppress(OSError), self._process:
            pass


def serve() -> None:
    """Run as a worker: answer tasks until the parent closes the pipe."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tasks, answers = sys.stdin.buffer, sys.stdout.buffer
    sys.stdout = sys.stderr
    with suppress(EOFError, BrokenPipeError), seldom_collected():
        while True:
            task = pickle.load(tasks)
            try:
                answer = (False, task())
            except Exception as error:
                answer = (True, error)
            answers.write(pickle.dumps(answer, pickle.HIGHEST_PROTOCOL))
            answers.flush()
