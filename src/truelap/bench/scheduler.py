"""Whether the operating system took the processor away."""

import sys


def preemptions() -> int:
    """How often this thread has been stopped to let another run. Windows does not say."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(getattr(resource, "RUSAGE_THREAD", resource.RUSAGE_SELF)).ru_nivcsw
