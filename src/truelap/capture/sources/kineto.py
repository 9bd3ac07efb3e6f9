"""One run of PyTorch's profiler, kept clear of the ways in which it crashes."""

import gc
import os
import queue
import re
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from truelap.capture.process.drain import waiters
from truelap.capture.process.forked_exit import protect_forked_children
from truelap.capture.source import SourceContext
from truelap.capture.sources.written_traces import move_waits
from truelap.devices.torch import accelerator

_LOG_NOISE = re.compile(
    rb"^USDT:|^STAGE:|^ERROR: External init callback must run in same thread|Toggling CPU activity"
    rb"|output_json.cpp:\d+\] Failed to write|\] gpuGetDeviceCount failed"
    rb"|\] Memory block of unknown size"
)
_MAX_CALLBACK_S = 0.02
_NO_MEMORY = "Allocations were not recorded: PyTorch was first used on another thread."


class Kineto:
    """A running profiler, started on creation. Only the thread that starts one can stop it.

    That is the session's thread where possible. Any other thread may be gone by the end, so it
    has the profiler started, and later stopped, by a thread that exists for that purpose.
    """

    def __init__(self, torch: ModuleType, context: SourceContext) -> None:
        self._torch, self._process = torch, context.process
        self._is_growing, self.has_cut_annotation = True, False
        self._owner = None if threading.current_thread() is self._process.thread else _OwnerThread()
        self.device = _traced_device(torch, context)
        """The type of device whose work is in the trace, if any."""
        waiters.clear()
        protect_forked_children()
        with_memory = context.options.memory and self._owner is None
        if context.options.memory and self._owner:
            context.note("no-memory", _NO_MEMORY)
        older = torch.empty(1, device="cpu") if with_memory else None
        # `torch.profiler.profile` would import Inductor, and freeze settings made later.
        self._profiler = torch.autograd.profiler.profile(
            use_kineto=True,
            use_device=self.device,
            record_shapes=context.options.shapes,
            profile_memory=with_memory,
            experimental_config=_profiler_config(torch, context, all_threads=not with_memory),
        )
        self._call(self._profiler.__enter__)
        # PyTorch warns of the first block older than the profiler that is freed. Let it be this.
        with _without_log_noise():
            del older
        self.survives_fork = self._owner is None and self.device is None
        """Whether a forked child can stop it: neither a thread nor a device's driver is copied."""

    def can_stop_here(self) -> bool:
        """Return whether the calling thread may call `stop`."""
        return self._owner is not None or threading.current_thread() is self._process.thread

    def stop(self, path: Path | None) -> None:
        """Stop, and write the trace unless there is no path for it."""
        # Stopping crashes if another thread is recording an operator at that very moment.
        self.stop_growing()
        safe_at = time.monotonic() + _MAX_CALLBACK_S
        self._end_open_annotations()
        if _program_has_other_threads():
            time.sleep(max(safe_at - time.monotonic(), 0))
        # Its own synchronize would initialise a device that the program never used.
        self._profiler.use_device = None
        self._call(lambda: self._profiler.__exit__(None, None, None))
        if path:
            self._call(lambda: self._profiler.export_chrome_trace(str(path)))
        if self._owner:
            self._owner.stop()
        if self._process.spent is not None:
            self._process.spent.append(self._profiler)
        self._profiler = None
        if path and not path.exists():
            raise OSError(f"its trace could not be written. Is {path.parents[2]} full?")
        if path and self.device:
            move_waits(path, tuple(waiters))

    def stop_growing(self) -> None:
        """Record no further operator, on any thread."""
        if self._is_growing:
            self._is_growing = False
            host = [self._torch.autograd.ProfilerActivity.CPU]
            self._call(lambda: self._profiler.toggle_collection_dynamic(False, host))

    def _end_open_annotations(self) -> None:
        """End each open `record_function`, which would later write to freed memory."""
        annotation = self._torch.autograd.profiler.record_function
        for found in gc.get_referrers(annotation):
            if type(found) is annotation and getattr(found, "record", None) is not None:
                self.has_cut_annotation |= not found.name.startswith("Optimizer.")
                with self._torch._C.DisableTorchFunctionSubclass():
                    self._torch.ops.profiler._record_function_exit._RecordFunction(found.record)

    def _call(self, action: Callable[[], object]) -> None:
        with _without_log_noise():
            if self._owner:
                self._owner.call(action)
            else:
                action()


def _program_has_other_threads() -> bool:
    others = set(threading.enumerate()) - {threading.current_thread()}
    return any(not thread.name.startswith("truelap") for thread in others)


def _traced_device(torch: ModuleType, context: SourceContext) -> str | None:
    kind = accelerator(torch)
    if kind is None or not torch.accelerator.is_available():
        return None
    activities = {activity.name.lower() for activity in torch.autograd._supported_activities()}
    is_plugin = kind == torch._C._get_privateuse1_backend_name()
    if ("privateuse1" if is_plugin else kind) in activities:
        return kind
    context.note(
        "no-device-work",
        f"PyTorch's profiler cannot trace the device {kind!r}, so a wait for it stays with "
        "the operator that waited.",
    )
    return None


def _profiler_config(torch: ModuleType, context: SourceContext, *, all_threads: bool = True) -> Any:
    """Return the best options that this PyTorch has. `trace_only` skips Python's event tree.

    A profiler of all threads is told of no allocation.
    """
    # Sync events name the stream or event behind each wait, which the critical path follows.
    config = partial(torch._C._profiler._ExperimentalConfig, enable_cuda_sync_events=True)
    with suppress(TypeError):
        return config(profile_all_threads=all_threads, trace_only=True)
    with suppress(TypeError):
        return config(profile_all_threads=all_threads)
    context.note("one-thread", "This PyTorch records only one thread, and its autograd threads.")
    return config()


class _OwnerThread:
    """A thread that runs each function that it is given, while the caller waits."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[tuple[Callable[[], object], Future[object]] | None]
        self._jobs = queue.SimpleQueue()
        threading.Thread(target=self._serve, name="truelap", daemon=True).start()

    def call(self, action: Callable[[], object]) -> None:
        done: Future[object] = Future()
        self._jobs.put((action, done))
        done.result()

    def stop(self) -> None:
        self._jobs.put(None)

    def _serve(self) -> None:
        for action, done in iter(self._jobs.get, None):
            try:
                done.set_result(action())
            except Exception as error:
                done.set_exception(error)


@contextmanager
def _without_log_noise() -> Iterator[None]:
    """Filter standard error, to which Kineto logs each start and stop from C++."""
    try:
        held, real = tempfile.TemporaryFile(), os.dup(2)  # noqa: SIM115
    except OSError:
        yield
        return
    with held, open(real, "wb") as stderr:
        os.dup2(held.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(real, 2)
            held.seek(0)
            stderr.writelines(line for line in held if not _LOG_NOISE.search(line))
