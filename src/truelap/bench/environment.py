"""Describe the machine, libraries and devices on which a measurement is made."""

import platform
import sys
from contextlib import suppress
from typing import Any

from truelap.base.machine import machine
from truelap.devices import jax as jax_devices

_LIBRARIES = ("numpy", "scipy", "torch", "triton", "jax", "onnxruntime", "sklearn", "pykeops")


def environment() -> dict[str, Any]:
    """Return the machine, and the libraries and devices that the program has already loaded."""
    versions = {name: getattr(sys.modules.get(name), "__version__", None) for name in _LIBRARIES}
    return {
        "command": list(sys.orig_argv),
        **machine(),
        "platform": platform.platform(),
        "devices": _devices(),
        "versions": {"python": platform.python_version()}
        | {name: str(version) for name, version in versions.items() if version},
    }


def _devices() -> list[str]:
    names = set()
    # After a device's fault every call to it raises, and the measurements must outlive that.
    with suppress(Exception):
        if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
            names.add(torch.cuda.get_device_name())
        if jax_devices.is_initialised():
            devices = sys.modules["jax"].local_devices()
            names |= {device.device_kind for device in devices if device.platform != "cpu"}
    return sorted(names)
