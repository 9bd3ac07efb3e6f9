"""Ranges for NVIDIA's Nsight tools."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from types import ModuleType

from truelap.devices.notices import say_once


def open_range(name: str) -> Callable[[], object] | None:
    """Start a range, and return what ends it. Unlike pushed ranges, these may overlap."""
    if nvtx := _package():
        return partial(nvtx.end_range, nvtx.start_range(name))
    if nvtx := sys.modules.get("torch.cuda.nvtx"):
        with suppress(RuntimeError):  # A build without CUDA.
            return partial(nvtx.range_end, nvtx.range_start(name))
    say_once("nvtx=True does nothing here: it needs PyTorch for CUDA, or `pip install nvtx`.")
    return None


@cache
def _package() -> ModuleType | None:
    try:
        return import_module("nvtx")
    except ImportError:
        return None
