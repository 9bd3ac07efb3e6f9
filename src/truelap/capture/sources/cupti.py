"""Gives CUPTI, through which profilers trace an NVIDIA GPU, to one framework.

A process has one subscriber. PyTorch's profiler subscribes even to record only the host, and
stays subscribed. JAX's cannot be told to leave the GPU out. So the first framework to claim
CUPTI keeps it for the life of the process, and the other's profiler is never started.
"""

from collections.abc import Callable

_owner: str | None = None


def reserve(framework: str) -> str:
    """Give CUPTI to a framework unless another has it. Return the one that has it."""
    global _owner
    _owner = _owner or framework
    return _owner


def claim(framework: str, note: Callable[[str, str], None]) -> bool:
    """Return whether a framework's profiler may start. If it may not, say why."""
    owner = reserve(framework)
    if owner != framework:
        note(
            "gpu-tracer-in-use",
            f"{framework} was not recorded: only one profiler in a process can trace an NVIDIA "
            f"GPU, and {owner}'s came first. To record {framework}, keep {owner} off the GPU.",
        )
    return owner == framework
