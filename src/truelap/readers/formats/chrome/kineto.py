"""PyTorch's Kineto traces, from 2021 on, for CUDA, ROCm and other devices."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints, Mask, among
from truelap.model.kinds import COMPILE, Kind
from truelap.model.recording import Recording, interned
from truelap.readers.assemble import DROP, assemble, operator_or_scope, span_table
from truelap.readers.events import Events, ThreadAxis
from truelap.readers.formats.chrome.stacks import users_line
from truelap.readers.json.batch import ABSENT, Wanted, whole_number

WANTED = Wanted(
    numbers={
        "link": ["correlation"],
        "device": ["device"],
        "node": ["Sequence number"],
        "forward_thread": ["Fwd thread id"],
    },
    texts={
        "shapes": ["Input Dims", "Input dims"],
        "stack": ["Call stack"],
        "line": ["line"],
        "group": ["Process Group Ranks"],
    },
)

_SIGNATURE = re.compile(
    rb'"schemaVersion"|"cat"\s*:\s*"(?:cpu_op|Operator|user_annotation|python_function'
    rb'|cuda_runtime|cuda_driver|gpu_mem\w+)"|"correlation"\s*:'
)
_WORK = {
    "kernel": Kind.KERNEL,
    "gpu_memcpy": Kind.MEMCPY,
    "memcpy": Kind.MEMCPY,
    "gpu_memset": Kind.MEMSET,
    "memset": Kind.MEMSET,
}
_OTHER_WORK = re.compile(r"cuda_profiler_range|mtia_ccp_events|(?!cpu)\w+_op|collective_comm")
_BOOKKEEPING = re.compile(r"trace|overhead|cuda_sync|cuda_event|gpu_user_annotation|mtia_\w+")
_COMPILING = re.compile(r" \(dynamo_timed\)$|^(dynamo|entire_frame_compile)$")
_RUNTIME_CALLS = {
    Kind.SYNC: re.compile(r"(?i)synchronize|^(ur|pi|cl|ze)\w*(Wait|WaitForEvents|Finish)$"),
    Kind.COPY: re.compile(r"(?i)memcpy"),
    Kind.FREE: re.compile(r"Free(?!Async)"),
    Kind.ALLOC: re.compile(r"[mM]alloc|Alloc|HostRegister"),
    Kind.LAUNCH: re.compile(r"(?i)launch|memset"),
}


def recognises(head: bytes) -> bool:
    """By its header or its categories."""
    return _SIGNATURE.search(head) is not None


def translate(events: Events) -> Recording:
    """Categories say what an event is, and correlation ids tie work to its launch."""
    kind = events.by_label(_kind)
    other = kind == Kind.OTHER_WORK
    kind[_device_side_calls(events, kind, other)] = DROP
    name = _fold_compilation(events, kind)
    categories = [category for _, category, _ in events.labels]
    pids = np.array([whole_number(pid) for pid, _ in events.threads], np.int64)
    spans = span_table(
        events,
        kind,
        name=name,
        link=np.where(kind == Kind.OPERATOR, ABSENT, events["link"]),
        device=np.where(events["device"] == ABSENT, pids[events["thread"]], events["device"]),
        detail=interned(
            [*events.texts, *categories],
            np.where(other, events["label"] + len(events.texts), events["shapes"]),
        ),
        **_places(events, kind),
        **({"group": interned(events.texts, events["group"])} if events.has("group") else {}),
    )
    return assemble(events, spans, _device_names(events.header))


def _kind(category: str, name: str) -> int:
    category = category.lower()
    if category in _WORK:
        return _WORK[category]
    if category.endswith(("runtime", "_driver")):
        matches = (kind for kind, pattern in _RUNTIME_CALLS.items() if pattern.search(name))
        return next(matches, Kind.RUNTIME)
    if category == "python_function":
        return Kind.MODULE if name.startswith("nn.Module: ") else Kind.FRAME
    if category == "user_annotation":
        return Kind.STEP if operator_or_scope(name) == Kind.STEP else Kind.ANNOTATION
    if _OTHER_WORK.fullmatch(category):
        return Kind.OTHER_WORK
    return DROP if _BOOKKEEPING.fullmatch(category) else operator_or_scope(name)


def _places(events: Events, kind: Ints) -> dict[str, Ints | pl.Series]:
    """The columns that tie spans to the user's lines, where the trace has what they need."""
    columns: dict[str, Ints | pl.Series] = {}
    if events.has("node"):
        columns["autograd_node"] = np.where(events["node"] >= 0, events["node"], ABSENT)
        columns["backward"] = pl.Series(events["forward_thread"] > 0)
    if events.has("line"):
        columns["source"] = interned(events.texts, events["line"])
    elif events.has("stack"):
        columns["source"] = interned([users_line(text) for text in events.texts], events["stack"])
    elif (kind == Kind.FRAME).any():
        lines = [users_line(name) for _, _, name in events.labels]
        columns["source"] = interned(lines, np.where(kind == Kind.FRAME, events["label"], NONE))
    return columns


def _fold_compilation(events: Events, kind: Ints) -> pl.Series:
    """Make each compilation one operator, and return the spans' names.

    The operators inside are traced on fake tensors, not run, and would inflate their rows.
    """
    names = [COMPILE if _COMPILING.search(name) else name for _, _, name in events.labels]
    if COMPILE in names:
        axis, foldable = ThreadAxis(events), among(kind, (Kind.OPERATOR, Kind.ANNOTATION))
        compiling = axis.outermost(np.flatnonzero(foldable & events.named(_COMPILING.search)))
        kind[axis.inside(compiling, np.flatnonzero(foldable))] = DROP
        kind[compiling] = Kind.OPERATOR
    return interned(names, events["label"])


def _device_side_calls(events: Events, kind: Ints, other: Mask) -> Mask:
    """MTIA repeats each synchronize under the device's process id, which is no host."""
    if not other.any():
        return other

    def pids(chosen: Mask) -> set[str]:
        return {events.threads[thread][0] for thread in np.unique(events["thread"][chosen])}

    devices = pids(other) - pids(kind == Kind.OPERATOR)
    calls: Mask = events.on_threads(lambda pid, _: pid in devices) & (kind == Kind.SYNC)
    return calls


def _device_names(header: Mapping[str, Any]) -> dict[int, str]:
    properties = header.get("deviceProperties")
    return {
        whole_number(device.get("id")): str(device["name"])
        for device in (properties if isinstance(properties, list) else [])
        if isinstance(device, dict) and device.get("name")
    }
