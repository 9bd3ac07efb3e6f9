"""PyTorch: when its profiler may start, and when it has to give way."""

import sys
from pathlib import Path
from typing import Any

from truelap.capture.source import Source
from truelap.capture.sources.kineto import Kineto
from truelap.devices import torch as device


class TorchSource(Source):
    """Starts at import, unless that would wake a GPU's driver before the program does.

    Starting counts the devices, after which `CUDA_VISIBLE_DEVICES` is ignored and a forked
    child cannot use the GPU. So with a GPU present, the start waits until the program asks
    about it, uses it or calls a module.
    """

    MODULE = "torch"

    _window: Path | None = None
    _kineto: Kineto | None = None
    _module_hook: Any = None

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
        if torch.autograd.profiler._is_profiler_enabled or torch.autograd._profiler_enabled():
            self.session.note("own-profiler", "PyTorch was not recorded: its profiler was in use.")
            return
        self._window = window
        if self.session.starting or not self._gpu_is_asleep():
            self._start()
            return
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
        if window is None:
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
                "PyTorch's recording is lost: a profiler was started on another thread, "
                "from which truelap's cannot be stopped.",
            )
        else:
            try:
                device.synchronize(self.module)
            finally:
                kineto.stop(window / "torch.json")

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
        window, self._window = self._window, None
        if window and self._kineto is None:
            if self._module_hook:
                self._module_hook.remove()
            self._kineto = Kineto(self.module, self.session)
        self._window = window

    def _give_way(self) -> None:
        if self._window:
            self.close()
            self.session.note(
                "own-profiler",
                "The program started PyTorch's profiler itself, so truelap stopped recording "
                "PyTorch there. `truelap report` reads the trace that the program saves.",
            )
