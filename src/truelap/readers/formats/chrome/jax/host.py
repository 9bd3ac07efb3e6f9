"""The program's side of a JAX trace: calls, read-backs, compilation and annotations."""

import re
from enum import IntEnum, auto

import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints, Mask, among
from truelap.model.kinds import COMPILE, OWN_WAIT, Kind
from truelap.model.recording import interned
from truelap.readers.assemble import DROP, span_table
from truelap.readers.events import Events, ThreadAxis
from truelap.readers.json.batch import ABSENT

UNKNOWN_FUNCTION = "?"


class _Is(IntEnum):
    CALL = 0
    EXECUTE = auto()
    COMPILING = auto()
    READ_BACK = auto()
    AWAIT = auto()
    TRANSFER = auto()
    OUR_WAIT = auto()
    FRAME = auto()
    INTERNAL = auto()
    ANNOTATION = auto()


_CALL = re.compile(r"(?:Pjit|Pmap|JaxCompiled)Function\((?:jit\((.*)\)|(.*))\)$", re.DOTALL)
_PATTERNS = {
    _Is.CALL: _CALL,
    _Is.EXECUTE: re.compile(
        r"PJRT_LoadedExecutable_Execute$|\w+Executable::Execute(Helper\w*|Sharded|Portable)?$"
    ),
    _Is.COMPILING: re.compile(r"backend_compile\w*$|lower_\w+_computation$"),
    _Is.READ_BACK: re.compile(r"np\.asarray\(jax\.Array\)$|(\$\S+ )?block_until_ready$"),
    _Is.AWAIT: re.compile(r"\w+Buffer::Await$"),
    _Is.TRANSFER: re.compile(r"(Batched)?DevicePut|shard_args$|batched_copy_array|ArrayImpl\."),
    _Is.OUR_WAIT: re.compile(re.escape(OWN_WAIT)),
    _Is.FRAME: re.compile(r"\$"),
    _Is.INTERNAL: re.compile(
        r"[A-Z]\w+::[A-Za-z~]|Wait for \w+ holds|Memory(Dea|A)llocation|PJRT_|end: |trace_to_jaxpr"
        r"|pickle_util\.|ExecuteReplicated|ParseArguments|Batched[A-Z]|(cu|cuda|hip)[A-Z]"
        r"|Handle input(s| event recording)$|AllocateOutputBuffers"
    ),
}
_POOL = re.compile(r"tf_|py_xla_|pjrt|tfrt|Host Threads|futex", re.IGNORECASE)
_FULL_QUEUE_NS = 500_000
"""On the CPU, a dispatch takes this long only if it waits for room in the queue."""


def host_spans(events: Events) -> pl.DataFrame:
    """The host's spans. Those that launch work name their `function`."""
    what = events.by_label(lambda _, name: _what(name))
    what[~_on_host(events, what) | (events["module"] != NONE)] = _Is.INTERNAL
    axis = ThreadAxis(events)
    _join_awaits(axis, what)

    def rows(*wanted: _Is) -> Ints:
        return np.flatnonzero(among(what, wanted))

    what[axis.inside(rows(_Is.OUR_WAIT), np.flatnonzero(what != _Is.OUR_WAIT))] = _Is.INTERNAL
    # What runs inside a call or an execution is XLA's machinery, or the tracing of further calls.
    operators = axis.outermost(rows(_Is.CALL, _Is.READ_BACK, _Is.TRANSFER, _Is.COMPILING))
    machinery = axis.outermost(np.union1d(operators, rows(_Is.EXECUTE)))
    annotations = np.setdiff1d(rows(_Is.ANNOTATION), axis.inside(machinery, rows(_Is.ANNOTATION)))
    launches = axis.outermost(rows(_Is.EXECUTE) if len(rows(_Is.EXECUTE)) else rows(_Is.CALL))

    kind = np.full(len(events), DROP, np.int8)
    kind[rows(_Is.FRAME)] = Kind.FRAME
    kind[annotations] = np.where(events["step"][annotations] == ABSENT, Kind.ANNOTATION, Kind.STEP)
    kind[operators] = Kind.OPERATOR
    kind[rows(_Is.OUR_WAIT)] = Kind.SYNC
    names = interned([_shown(name) for _, _, name in events.labels], events["label"])
    end = events["start"] + (axis.end - axis.start)

    def spans(chosen: Ints, as_kind: Ints | Kind, **columns: Ints | pl.Series) -> pl.DataFrame:
        kinds = np.full(len(chosen), as_kind, np.int8)
        found: dict[str, Ints | pl.Series] = {"name": names[chosen], "end_ns": end[chosen]}
        return span_table(events.take(chosen), kinds, **(found | columns))

    kept, read_backs = np.flatnonzero(kind != DROP), operators[what[operators] == _Is.READ_BACK]
    compilers, compiled_at = _compilation(axis, operators, rows(_Is.COMPILING), what)
    caller = axis.nest(rows(_Is.CALL)).around(axis.start[launches], axis.end[launches])
    return pl.concat(
        [
            spans(kept, kind[kept]),
            spans(read_backs, Kind.SYNC),
            spans(
                compilers,
                Kind.OPERATOR,
                name=interned([COMPILE], np.zeros(len(compilers), np.int8)),
                end_ns=events["end"][compiled_at],
            ),
            spans(
                launches,
                np.where(_held_by_queue(events, axis, launches), Kind.SYNC, Kind.LAUNCH),
                name=interned(["dispatch"], np.zeros(len(launches), np.int8)),
                function=pl.concat([names, interned([UNKNOWN_FUNCTION], np.zeros(1, int))])[caller],
            ),
        ],
        how="diagonal_relaxed",
    )


def _what(name: str) -> _Is:
    return next((it for it, pattern in _PATTERNS.items() if pattern.match(name)), _Is.ANNOTATION)


def _shown(name: str) -> str:
    if call := _CALL.match(name):
        return call[1] or call[2] or name
    return {
        _Is.COMPILING: COMPILE,
        _Is.AWAIT: "jax.Array wait",
        _Is.READ_BACK: name.rpartition(" ")[2],
        _Is.TRANSFER: name if name.startswith("ArrayImpl") else "device_put",
        _Is.FRAME: re.sub(r"^\$(\S+):(\d+) ", r"\1(\2): ", name).removeprefix("$"),
    }.get(_what(name), name)


def _on_host(events: Events, what: Ints) -> Mask:
    """Python's threads: not a device's streams, and no pool thread, which calls no function."""
    callers = {events.threads[thread] for thread in np.unique(events["thread"][what == _Is.CALL])}

    def is_host(pid: str, tid: str) -> bool:
        on_device = "/device:" in events.names.get((pid, ""), "")
        in_pool = _POOL.match(events.names.get((pid, tid), ""))
        return not on_device and ((pid, tid) in callers or not in_pool)

    return events.on_threads(is_host)


def _join_awaits(axis: ThreadAxis, what: Ints) -> None:
    """A buffer's wait is marked only by two instants, one at each end. Make them one span."""
    rows = axis.in_order(np.flatnonzero(what != _Is.FRAME))
    is_mark = what[rows] == _Is.AWAIT
    same_thread = np.diff(axis.thread[rows]) == 0
    for place in np.flatnonzero(is_mark[:-1] & is_mark[1:] & same_thread):
        first, second = rows[place], rows[place + 1]
        if what[first] == _Is.AWAIT:
            axis.end[first] = axis.end[second]
            what[first], what[second] = _Is.READ_BACK, _Is.INTERNAL


def _compilation(
    axis: ThreadAxis, operators: Ints, compiling: Ints, what: Ints
) -> tuple[Ints, Ints]:
    """The calls that compiled, and the event with which each one's compiling ended.

    Tracing leaves no event, so all of the call up to then counts as compiling.
    """
    compiling = compiling[np.argsort(-axis.end[compiling], kind="stable")]
    call = axis.nest(operators).around(axis.start[compiling], axis.end[compiling])
    calls, last = np.unique(call, return_index=True)
    real = (calls != NONE) & (what[calls] != _Is.COMPILING)
    return calls[real], compiling[last[real]]


def _held_by_queue(events: Events, axis: ThreadAxis, launches: Ints) -> Mask:
    if (events["correlation"] != ABSENT).any():
        return np.zeros(len(launches), bool)
    inline = np.flatnonzero(events["module"] != NONE)
    working = axis.nest(launches).at(axis.start[inline])
    slow: Mask = axis.end[launches] - axis.start[launches] >= _FULL_QUEUE_NS
    return slow & ~np.isin(launches, working)
