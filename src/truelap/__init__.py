"""A profiler for machine-learning code that tells the truth on asynchronous devices.

Names load on first use, so importing truelap costs nothing and imports no other package.
"""

import os
from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from truelap.api.accelerated import accelerated
    from truelap.api.compare import compare, measure, sweep
    from truelap.api.diff import diff
    from truelap.api.laps import laps
    from truelap.api.live import profile
    from truelap.api.load import load
    from truelap.api.onnx import profile_onnx
    from truelap.api.profile import Profile
    from truelap.api.syncs import find_syncs
    from truelap.clock import Clock
    from truelap.devices import Device, Timestamp
    from truelap.errors import TruelapError
    from truelap.integrations.ipython import load_ipython_extension
    from truelap.integrations.lightning import TruelapProfiler as TruelapProfiler
    from truelap.timer import (
        Timer,
        get_global_timer,
        reset_global_timer,
        set_global_timer,
        timeit,
    )
    from truelap.timing.laps import lap
    from truelap.timing.steps import step

__version__ = "0.1.0"

__all__ = [
    "Clock",
    "Device",
    "Profile",
    "Timer",
    "Timestamp",
    "TruelapError",
    "accelerated",
    "compare",
    "diff",
    "find_syncs",
    "get_global_timer",
    "lap",
    "laps",
    "load",
    "load_ipython_extension",
    "measure",
    "profile",
    "profile_onnx",
    "reset_global_timer",
    "set_global_timer",
    "step",
    "sweep",
    "timeit",
]

_HOMES = {
    "Clock": "clock",
    "Device": "devices",
    "Profile": "api.profile",
    "Timer": "timer",
    "Timestamp": "devices",
    "TruelapError": "errors",
    "TruelapProfiler": "integrations.lightning",
    "accelerated": "api.accelerated",
    "compare": "api.compare",
    "diff": "api.diff",
    "find_syncs": "api.syncs",
    "get_global_timer": "timer",
    "lap": "timing.laps",
    "laps": "api.laps",
    "load": "api.load",
    "load_ipython_extension": "integrations.ipython",
    "measure": "api.compare",
    "profile": "api.live",
    "profile_onnx": "api.onnx",
    "reset_global_timer": "timer",
    "set_global_timer": "timer",
    "step": "timing.steps",
    "sweep": "api.compare",
    "timeit": "timer",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        # A program written for torch_simple_timing also expects these.
        if name in ("clock", "timer", "utils"):
            return import_module(f"truelap.{name}")
        if name == "TIMER":
            return import_module("truelap.timer").TIMER
        if name not in _HOMES:
            raise AttributeError(f"module 'truelap' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"truelap.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, "__version__"})


# The names are those of `model.run_folder`, which most programs never need to import.
if os.environ.get("_TRUELAP_RUN") or os.environ.get("TRUELAP_RUN_DIR"):
    import_module("truelap.capture.join").join()
