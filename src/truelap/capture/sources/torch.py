"""PyTorch: when its profiler may start, and when it has to give way."""

import sys
import time
from pathlib import Path
from typing import Any

from truelap.capture.source import Source, whole_or_gone
from truelap.capture.sources.kineto import Kineto
from truelap.devices import torch as device

_BYTES_AN_EVENT = 300
_GAVE_WAY = (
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
    """Starts at import, unless that would wake a GPU's driver before the program does.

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
    _waits_for_gpu = _is_starting = _has_started = _has_given_way = False
    _annotation_cut_in: Path | None = None

    def attach(self) -> None:
        """Watch for the program's own profilers: PyTorch crashes if one displaces ours."""
        profiler, give_way = self.module.autograd.profiler, self.safely(self._give_way)
        self.patches.before(profiler, "_prepare_profiler", give_way)
        self.patches.before(profiler, "_enable_profiler", give_way)
        if legacy := sys.modules.get("torch.autograd.profiler_legacy"):
            self.patches.before(legacy, "_enable_profiler_legacy", give_way)

    def open(self, window: Path) -> None:
        """Start, or arrange to."""
        torch = self.module
        if self._has_given_way:
            return
        self._drop_parents()
        if self._parents_kineto:
            self.session.note("forked", _FORKED)
            return
        if torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled():
            self.session.note("own-profiler", "PyTorch was not recorded: its profiler was in use.")
            return
        if self._annotation_cut_in == window:
            self.session.note("restarted", _RESTARTED, window)
        self._window = window
        at_once = self._has_started or (self.session.starting and self.session.is_block)
        if at_once or not self._gpu_is_asleep():
            self._start()
        elif not self._waits_for_gpu:
            self._waits_for_gpu = True
            start = self.safely(self._start)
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
            self.session.note(
                "not-started",
                "PyTorch was not recorded: the program neither used the GPU nor called a module. "
                "Put `with truelap.profile():` around the code to record.",
            )
        elif not kineto.can_stop_here():
            self.session.note(
                "own-profiler",
                "PyTorch's recording is lost: the program started a profiler, or exited, on "
                "another thread, from which truelap's cannot be stopped.",
            )
        else:
            trace = window / f"torch-{time.time_ns()}.json"
            try:
                device.synchronize(self.module)
            finally:
                with whole_or_gone(trace):
                    kineto.stop(trace)
            self.session.windows.count_events(trace.stat().st_size // _BYTES_AN_EVENT)
            self._annotation_cut_in = window if kineto.has_cut_annotation else None

    def stop_growing(self) -> None:
        """What it holds is still written at the next safe point."""
        if kineto := self._kineto:
            kineto.stop_growing()

    def forget(self) -> None:
        """The parent's profiler would fill a forked child's memory with events for nobody."""
        if self._kineto:
            self._parents_kineto = self._kineto
            self.module._C._autograd._enable_record_function(False)
        self._window = self._kineto = None

    def _drop_parents(self) -> None:
        if (kineto := self._parents_kineto) and kineto.survives_fork and kineto.can_stop_here():
            self._parents_kineto = None
            self.module._C._autograd._enable_record_function(True)
            kineto.stop(None)

    def _gpu_is_asleep(self) -> bool:
        cuda = self.module.cuda
        # Until CUDA is initialised, PyTorch counts devices through NVML, which leaves it asleep.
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
            self._kineto = Kineto(self.module, self.session)
            self._is_starting = False
            self.session.windows.profiler_started()

    def _give_way(self) -> None:
        if self._is_starting:
            return
        self._drop_parents()
        was_open, self._has_given_way = self._window is not None, True
        self.close()
        if was_open or self.session.windows.plan:
            self.session.note("own-profiler", _GAVE_WAY)
