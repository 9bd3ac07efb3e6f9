"""What a result was measured on, so that a later diff can tell whether that has changed."""

import os
import platform
import re
from contextlib import suppress
from pathlib import Path


def machine() -> dict[str, object]:
    """The name and the processor of this machine."""
    return {"host": platform.node(), "processor": _processor(), "cores": os.cpu_count()}


def _processor() -> str:
    with suppress(OSError), Path("/proc/cpuinfo").open() as lines:
        for line in lines:
            if found := re.match(r"model name\s*: (.+)", line):
                return found[1]
    return platform.processor() or platform.machine()
