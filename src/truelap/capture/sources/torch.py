"""Records PyTorch, by starting its profiler when that is harmless."""

import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from truelap.capture.journal import removed_on_failure
from truelap.capture.source import Source
from truelap.capture.sources.kineto import Kineto
from truelap.devices import torch as device

_BYTES_PER_EVENT = 300
_YIELDED = (
    "The program started PyTorch's profiler itself, so truelap stopped recording PyTorch there. "
    "`truelap report` reads the trace that the program saves."
)
_FORKED = (
    "PyTorch was not recorded in a process that was forked while its parent traced a device. "
    "Start it with spawn."
)
_RESTARTED = (
    "Memory grew, so PyTorch's profiler was restarted to count its events. A `record_function` "
    "that was open at that moment ends there. Laps are not affected."
)


class TorchSource(Source):
    """Starts at import, unless that would initialise a GPU's driver before the program does.

    Starting counts the devices, after which `CUDA_VISIBLE_DEVICES` is ignored and a forked
    child cannot use the GPU. So with a GPU present, the start waits until the program asks
    about it, uses it or calls a module.
    """

    MODULE = "torch"
    HAS_PROFILER = True

    _window: Path | None = None
    _kineto: Kineto | None = None
    _parents_kineto: Kineto | None = None
    _module_hook: Any = None
    _waits_for_gpu = _is_starting = _has_started = _has_yielded = False
    _annotation_cut_in: Path | None = None

    def attach(self) -> None:
        """Watch for the program's own profilers: PyTorch crashes if one displaces ours."""
        on_profiler = partial(self.attempt, self._yield_to_program)
        for name in ("_prepare_profiler", "_enable_profiler"):
            self.patches.before(self.module.autograd.profiler, name, on_profiler)
        if legacy := sys.modules.get("torch.autograd.profiler_legacy"):
            self.patches.before(legacy, "_enable_profiler_legacy", on_profiler)

    def open(self, window: Path) -> None:
        """Start the profiler now, or arrange to start it once the program turns to the GPU."""
        torch, process = self.module, self.context.process
        if self._has_yielded:
            return
        self._stop_parents_profiler()
        if self._parents_kineto:
            self.context.note("forked", _FORKED)
            return
        if torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled():
            self.context.note("own-profiler", "PyTorch was not recorded: its profiler was in use.")
            return
        if self._annotation_cut_in == window:
            self.context.note("restarted", _RESTARTED, window)
        self._window = window
        at_once = self._has_started or (process.is_starting and process.is_block)
        if at_once or not self._gpu_is_uninitialised():
            self._start()
        elif not self._waits_for_gpu:
            self._waits_for_gpu = True
            start = partial(self.attempt, self._start)
            torch.cuda._lazy_call(start)
            self.patches.after(torch._C, "_cuda_getDeviceCount", start)
            hook = torch.nn.modules.module.register_module_forward_pre_hook(lambda *_: start())
            self._module_hook = hook
            self.patches.on_undo(hook.remove)

    def close(self) -> None:
        """Wait for the devices, inside the trace, so that unread work is accounted for."""
        window, kineto = self._window, self._kineto
        self._window = self._kineto = None
        if window is None or self._is_starting:
            return
        if kineto is None:
            self.context.note(
                "not-started",
                "PyTorch was not recorded: the program neither used the GPU nor called a module. "
                "Put `with truelap.profile():` around the code to record.",
            )
        elif not kineto.can_stop_here():
            self.context.note(
                "own-profiler",
                "PyTorch's recording is lost: the program started a profiler, or exited, on "
                "another thread, from which truelap's cannot be stopped.",
            )
        else:
            trace = window / f"torch-{time.time_ns()}.json"
            try:
                device.synchronize(self.module)
            finally:
                with removed_on_failure(trace):
                    kineto.stop(trace)
            self.context.windows.count_events(trace.stat().st_size // _BYTES_PER_EVENT)
            self._annotation_cut_in = window if kineto.has_cut_annotation else None

    def stop_growing(self) -> None:
        """Record no more operators. Those so far are still written at the next safe point."""
        if kineto := self._kineto:
            kineto.stop_growing()

    def reset(self) -> None:
        """Disable the parent's profiler, which would fill a forked child's memory for nothing."""
        if self._kineto:
            self._parents_kineto = self._kineto
            self.module._C._autograd._enable_record_function(False)
        self._window = self._kineto = None

    def _stop_parents_profiler(self) -> None:
        if (kineto := self._parents_kineto) and kineto.survives_fork and kineto.can_stop_here():
            self._parents_kineto = None
            self.module._C._autograd._enable_record_function(True)
            kineto.stop(None)

    def _gpu_is_uninitialised(self) -> bool:
        cuda = self.module.cuda
        # Until CUDA is initialised, PyTorch counts devices through NVML, which is harmless.
        return (
            device.accelerator(self.module) == "cuda"
            and not cuda.is_initialized()
            and cuda.device_count() > 0
        )

    def _start(self) -> None:
        # Starting calls some of the patched functions, which must find nothing to do.
        if self._window and self._kineto is None and not self._is_starting:
            if self._module_hook:
                self._module_hook.remove()
            self._is_starting = self._has_started = True
            self._kineto = Kineto(self.module, self.context)
            self._is_starting = False
            self.context.windows.profiler_started()

    def _yield_to_program(self) -> None:
        if self._is_starting:
            return
        self._stop_parents_profiler()
        was_open, self._has_yielded = self._window is not None, True
        self.close()
        if was_open or self.context.windows.has_plan():
            self.context.note("own-profiler", _YIELDED)
