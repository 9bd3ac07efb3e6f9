"""Quick passes over a trace that has just been written, while the program is paused.

None of them parses the events, which takes far longer.
"""

import mmap
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from truelap.base.protobuf import decode

_KERNEL = re.compile(rb'"cat":\s*"kernel"')
# A pattern that starts with plain text is searched for several times faster.
_LAUNCH = re.compile(rb'Launch(?:(?:Cooperative)?Kernel\w*|(?<=GraphLaunch)|(?<=KernelLaunch))"')
_GRAPH_LAUNCH_ID = re.compile(rb'GraphLaunch"[^}]*?"correlation":\s*(\d+)')
_WORK_ID = re.compile(rb'(?s)"cat":\s*"(?:kernel|gpu_mem\w+)".*?"correlation":\s*(\d+)')
_SPACE_PLANE, _SPACE_ERROR, _PLANE_NAME, _PLANE_LINE, _PLANE_STAT_TYPE = 1, 2, 2, 3, 5


def kineto_lost_work(trace: Path) -> bool:
    """Return whether most of a Kineto trace's launches, or of its graph launches, ran nothing."""
    with _mapped(trace) as text:
        graphs = set(_GRAPH_LAUNCH_ID.findall(text))
        if graphs and 2 * len(graphs.intersection(_WORK_ID.findall(text))) < len(graphs):
            return True
        launches, kernels = len(_LAUNCH.findall(text)), len(_KERNEL.findall(text))
        # Launches that are captured into a graph run nothing.
        if kernels and text.find(b"StreamBeginCapture") >= 0:
            return False
    return kernels < launches / 2


def xspace_lost_work(data: bytes) -> bool:
    """Return whether an XSpace has no GPU work, though it has launches or the tracer failed."""
    space = decode(memoryview(data))
    planes = [decode(plane) for plane in space[_SPACE_PLANE]]
    for plane in planes:
        if b"".join(plane[_PLANE_NAME]).startswith(b"/device:GPU") and plane[_PLANE_LINE]:
            return False
    stat_types = (bytes(entry) for plane in planes for entry in plane[_PLANE_STAT_TYPE])
    return bool(space[_SPACE_ERROR]) or any(b"correlation_id" in entry for entry in stat_types)


def xspace_event_bytes(data: bytes) -> int:
    """Return the size of an XSpace's events, which leaves out the programs that it holds."""
    planes = map(decode, decode(memoryview(data))[_SPACE_PLANE])
    return sum(len(line) for plane in planes for line in plane[_PLANE_LINE])


def move_waits(trace: Path, waiters: Iterable[tuple[threading.Thread, int]]) -> None:
    """Put each waiter's calls in a Kineto trace on the thread that it waited for the device for.

    That thread was blocked meanwhile, so the wait belongs in its time.
    """
    callers = {b"%d" % tid: caller for thread, caller in waiters for tid in _trace_ids(thread)}
    if not callers:
        return
    # The file is edited in place, and the spaces make room for a longer id.
    pattern = re.compile(rb'"tid": (%s),\s*' % b"|".join(callers))
    with _mapped(trace) as text:
        for start, end, tid in [(*found.span(), found[1]) for found in pattern.finditer(text)]:
            moved = (b'"tid":%d,' % callers[tid]).ljust(end - start)
            if len(moved) == end - start:
                text[start:end] = moved


def _trace_ids(thread: threading.Thread) -> set[int]:
    """Return the ids that Kineto's versions give a thread: the system's, or pthread's as int32."""
    low = (thread.ident or 0) % 2**32
    signed = low - 2**32 if low >= 2**31 else low
    return {thread.native_id or 0, low, signed, abs(signed)}


@contextmanager
def _mapped(trace: Path) -> Iterator[mmap.mmap]:
    with trace.open("r+b") as file, mmap.mmap(file.fileno(), 0) as text:
        yield text
