"""Pick out of a JAX trace the program's calls on the host, and the work on each device."""

import re
from enum import IntEnum, auto

import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints, Mask, among
from truelap.model.kinds import COMPILE, DISPATCH, OWN_WAIT, SENTINEL, Kind
from truelap.model.recording import interned, renamed
from truelap.readers.assemble import DROP, span_table
from truelap.readers.classify import work_kind
from truelap.readers.events import Events, ThreadAxis
from truelap.readers.formats.chrome.jax.named_scopes import scope_column
from truelap.readers.json.batch import ABSENT

UNKNOWN_FUNCTION = "?"


class _Type(IntEnum):
    """What a host event is, going by its name. The first pattern that matches decides."""

    CALL = 0
    EXECUTE = auto()
    COMPILING = auto()
    READ_BACK = auto()
    AWAIT = auto()
    TRANSFER = auto()
    OWN_WAIT = auto()
    FRAME = auto()
    INTERNAL = auto()
    ANNOTATION = auto()


_CALL = re.compile(r"(?:Pjit|Pmap|JaxCompiled)Function\((?:jit\((.*)\)|(.*))\)$", re.DOTALL)
_PATTERNS = {
    _Type.CALL: _CALL,
    _Type.EXECUTE: re.compile(
        r"PJRT_LoadedExecutable_Execute$|\w+Executable::Execute(Helper\w*|Sharded|Portable)?$"
    ),
    _Type.COMPILING: re.compile(r"backend_compile\w*$|lower_\w+_computation$"),
    _Type.READ_BACK: re.compile(
        r"np\.asarray\(jax\.Array\)$|jax\.Array\.item$|(\$\S+ )?block_until_ready$"
    ),
    _Type.AWAIT: re.compile(r"\w+Buffer::Await$"),
    _Type.TRANSFER: re.compile(r"(Batched)?DevicePut|shard_args$|batched_copy_array|ArrayImpl\."),
    _Type.OWN_WAIT: re.compile(re.escape(OWN_WAIT)),
    _Type.FRAME: re.compile(r"\$"),
    _Type.INTERNAL: re.compile(
        r"[A-Z]\w+::[A-Za-z~]|Wait for \w+ holds|Memory(Dea|A)llocation|PJRT_|end: |trace_to_jaxpr"
        r"|pickle_util\.|ExecuteReplicated|ParseArguments|Batched[A-Z]|(cu|cuda|hip)[A-Z]"
        r"|Handle input(s| event recording)$|AllocateOutputBuffers|H2D Dispatch$"
    ),
}
_POOL = re.compile(r"tf_|py_xla_|pjrt|tfrt|Host Threads|futex|switchto-|EventFD", re.IGNORECASE)
_FULL_QUEUE_NS = 500_000
"""On the CPU, a dispatch takes this long only if it waits for room in the queue."""
_DEVICE = re.compile(r"/device:(\w+):(\d+)")
_COPY_IN = "H2D Dispatch"

_Columns = dict[str, pl.Series]


def host_spans(events: Events) -> pl.DataFrame:
    """Return the host's spans. Those that launch work name their `function`."""
    types = events.by_label(lambda _, name: _type_of(name))
    types[~_on_python_threads(events, types) | (events["module"] != NONE)] = _Type.INTERNAL
    axis = ThreadAxis(events)
    _join_awaits(axis, types)

    def rows(*wanted: _Type) -> Ints:
        return np.flatnonzero(among(types, wanted))

    in_own_wait = axis.inside(rows(_Type.OWN_WAIT), np.flatnonzero(types != _Type.OWN_WAIT))
    types[in_own_wait] = _Type.INTERNAL
    # What runs inside a call or an execution is XLA's machinery, or the tracing of further calls.
    operators = axis.outermost(rows(_Type.CALL, _Type.READ_BACK, _Type.TRANSFER, _Type.COMPILING))
    opaque = axis.outermost(np.union1d(operators, rows(_Type.EXECUTE)))
    annotations = np.setdiff1d(rows(_Type.ANNOTATION), axis.inside(opaque, rows(_Type.ANNOTATION)))
    launches = axis.outermost(rows(_Type.EXECUTE) if len(rows(_Type.EXECUTE)) else rows(_Type.CALL))

    kind = np.full(len(events), DROP, np.int8)
    kind[rows(_Type.FRAME)] = Kind.FRAME
    kind[annotations] = np.where(events["step"][annotations] == ABSENT, Kind.ANNOTATION, Kind.STEP)
    kind[operators] = Kind.OPERATOR
    kind[rows(_Type.OWN_WAIT)] = Kind.SYNC
    names = events.names_column(_display_name)
    end = events["start"] + (axis.end - axis.start)

    def spans(chosen: Ints, as_kind: Ints | Kind, **columns: Ints | pl.Series) -> pl.DataFrame:
        kinds = np.full(len(chosen), as_kind, np.int8)
        found: dict[str, Ints | pl.Series] = {"name": names[chosen], "end_ns": end[chosen]}
        return span_table(events.take(chosen), kinds, **(found | columns))

    kept, read_backs = np.flatnonzero(kind != DROP), operators[types[operators] == _Type.READ_BACK]
    compilers, compiled_at = _compiling_calls(axis, operators, rows(_Type.COMPILING), types)
    caller = axis.nest(rows(_Type.CALL)).around(axis.start[launches], axis.end[launches])
    functions = pl.concat([names, _repeated(UNKNOWN_FUNCTION, 1)])[caller]
    compile_names, compile_ends = _repeated(COMPILE, len(compilers)), events["end"][compiled_at]
    dispatches = _repeated(DISPATCH, len(launches))
    launch_kinds = np.where(_held_by_queue(events, axis, launches), Kind.SYNC, Kind.LAUNCH)
    parts = [
        spans(kept, kind[kept]),
        spans(read_backs, Kind.SYNC),
        spans(compilers, Kind.OPERATOR, name=compile_names, end_ns=compile_ends),
        spans(launches, launch_kinds, name=dispatches, function=functions),
    ]
    return pl.concat(parts, how="diagonal_relaxed")


def _repeated(name: str, count: int) -> pl.Series:
    return interned([name], np.zeros(count, np.int8))


def _type_of(name: str) -> _Type:
    matches = (type_ for type_, pattern in _PATTERNS.items() if pattern.match(name))
    return next(matches, _Type.ANNOTATION)


def _display_name(name: str) -> str:
    if call := _CALL.match(name):
        return call[1] or call[2] or name
    return {
        _Type.COMPILING: COMPILE,
        _Type.AWAIT: "jax.Array wait",
        _Type.READ_BACK: name.rpartition(" ")[2],
        _Type.TRANSFER: name if name.startswith("ArrayImpl") else "device_put",
        _Type.FRAME: re.sub(r"^\$(\S+):(\d+) ", r"\1(\2): ", name).removeprefix("$"),
    }.get(_type_of(name), name)


def _on_python_threads(events: Events, types: Ints) -> Mask:
    """Return which events are neither on a device nor on a pool thread that calls no function."""
    calling = np.unique(events["thread"][types == _Type.CALL])
    callers = {events.threads[thread] for thread in calling}

    def is_host(pid: str, tid: str) -> bool:
        on_device = "/device:" in events.names.get((pid, ""), "")
        in_pool = _POOL.match(events.names.get((pid, tid), ""))
        return not on_device and ((pid, tid) in callers or not in_pool)

    return events.on_threads(is_host)


def _join_awaits(axis: ThreadAxis, types: Ints) -> None:
    """Join the two instants that mark the ends of a buffer's wait into one read-back."""
    rows = axis.in_order(np.flatnonzero(types != _Type.FRAME))
    is_mark = types[rows] == _Type.AWAIT
    same_thread = np.diff(axis.thread[rows]) == 0
    for place in np.flatnonzero(is_mark[:-1] & is_mark[1:] & same_thread):
        first, second = rows[place], rows[place + 1]
        if types[first] == _Type.AWAIT:
            axis.end[first] = axis.end[second]
            types[first], types[second] = _Type.READ_BACK, _Type.INTERNAL


def _compiling_calls(
    axis: ThreadAxis, operators: Ints, compiling: Ints, types: Ints
) -> tuple[Ints, Ints]:
    """Return the calls that compiled, and the event with which each one's compiling ended.

    Tracing leaves no event, so all of the call up to then counts as compiling.
    """
    compiling = compiling[np.argsort(-axis.end[compiling], kind="stable")]
    call = axis.nest(operators).around(axis.start[compiling], axis.end[compiling])
    calls, last = np.unique(call, return_index=True)
    real = (calls != NONE) & (types[calls] != _Type.COMPILING)
    return calls[real], compiling[last[real]]


def _held_by_queue(events: Events, axis: ThreadAxis, launches: Ints) -> Mask:
    """Return which launches on the CPU backend were slow without running any work themselves."""
    if (events["correlation"] != ABSENT).any():
        return np.zeros(len(launches), bool)
    inline = np.flatnonzero(events["module"] != NONE)
    working = axis.nest(launches).at(axis.start[inline])
    slow: Mask = axis.end[launches] - axis.start[launches] >= _FULL_QUEUE_NS
    return slow & ~np.isin(launches, working)


def work_spans(events: Events) -> pl.DataFrame:
    """Return the device work, with its `module`, its `run` and, on a GPU, when it was `sent`."""
    on_host = ~events.on_threads(lambda pid, _: _device(events, pid))
    columns = {"module": events.text_column("module").cast(pl.String), **scope_column(events)}
    parts = [_on_accelerators(events, columns, on_host), _on_the_cpu(events, columns, on_host)]
    if on_host.all():
        parts.append(_copies_on_the_cpu(events))
    work = pl.concat(parts, how="diagonal_relaxed")
    return work.filter(pl.col("module").ne_missing(f"jit_{SENTINEL}"))


def device_names(events: Events, work: pl.DataFrame) -> dict[int, str]:
    """Return the kind of each device that worked: GPU, TPU or CPU."""
    names = {}
    for thread, device in work.select("thread", "device").unique().sort("thread").iter_rows():
        found = _device(events, events.threads[thread][0])
        if found or device not in names:
            names[device] = found[1] if found else "CPU"
    return names


def _device(events: Events, pid: str) -> re.Match[str] | None:
    return _DEVICE.search(events.names.get((pid, ""), ""))


def _on_accelerators(events: Events, columns: _Columns, on_host: Mask) -> pl.DataFrame:
    """Return the work on a GPU's streams, or a TPU's instructions. Other lines repeat it."""
    streamed = {pid for (pid, _), name in events.names.items() if name.startswith("Stream")}

    def number(pid: str, tid: str) -> int:
        lines = "Stream" if pid in streamed else ("XLA Modules", "XLA Ops")
        found = _device(events, pid)
        return int(found[2]) if found and events.names.get((pid, tid), "").startswith(lines) else -1

    device = events.by_thread(number)
    kind = np.where(device < 0, DROP, events.by_label(lambda _, name: work_kind(name)))
    calls = pl.DataFrame({"correlation": events["correlation"], "sent": events["start"]})
    calls = calls.filter(pl.Series(on_host) & (pl.col("correlation") != ABSENT))
    is_op = events.by_thread(lambda *thread: events.names.get(thread) == "XLA Ops").astype(bool)
    ops = np.flatnonzero(is_op & (events["end"] > events["start"]))
    kind[ThreadAxis(events).enclosing(ops)] = DROP  # A loop repeats the time of its body.
    ids = {name: events[name] for name in ("run", "correlation")} | {"is_op": pl.Series(is_op)}
    work = span_table(events, kind, device=device, **columns, **ids, **_costs(events))
    named_after = pl.col("name").cast(pl.String).str.extract(r"^(jit_.*)\(\d+\)$")
    return _instructions_for_modules(
        work.join(calls.unique("correlation"), on="correlation", how="left", maintain_order="left")
        .with_columns(pl.col("module").fill_null(named_after))
        .drop("correlation")
        .pipe(_with_shared_runs)
    )


def _costs(events: Events) -> dict[str, Ints | pl.Series]:
    """Return XLA's own count of each instruction's FLOPs and bytes, which a TPU's trace has."""
    if not events.has("bytes_accessed"):
        return {}
    counts = {name: events[name] for name in ("flops", "bytes_accessed")}
    return {**counts, "outputs": events.text_column("outputs")}


def _with_shared_runs(work: pl.DataFrame) -> pl.DataFrame:
    """Give one id to a module's nth run on all TPUs, each of which numbers its runs on its own."""
    is_module = pl.col("run").is_not_null() & pl.col("sent").is_null() & ~pl.col("is_op")
    runs = pl.col("run").filter(is_module).n_unique().over("module", "device")
    nth = pl.when(is_module).then(pl.col("start_ns")).rank("ordinal").over("module", "device")
    work = work.with_columns(runs=runs, nth=nth.cast(pl.Int64))
    is_shared = is_module & (
        pl.col("runs").min().over("module") == pl.col("runs").max().over("module")
    )
    is_shared &= (pl.col("device").n_unique().over("module") > 1) & (
        pl.col("nth").max().over("module") == pl.col("runs")
    )
    return work.with_columns(run=pl.when(is_shared).then("nth").otherwise("run")).drop(
        "runs", "nth"
    )


def _instructions_for_modules(work: pl.DataFrame) -> pl.DataFrame:
    """Replace each of a TPU's modules by the instructions inside it, where the trace has them."""
    ops, others = work.filter("is_op"), work.filter(~pl.col("is_op")).with_row_index("parent")
    if ops.is_empty():
        return work.drop("is_op")
    inherited = ("module", "run", "sent")
    modules = others.select("parent", "device", "start_ns", *inherited, until="end_ns")
    ops = (
        ops.drop(inherited)
        .sort("start_ns")
        .join_asof(modules.sort("start_ns"), on="start_ns", by="device", check_sortedness=False)
        .filter(pl.col("start_ns") < pl.col("until"))
    )
    # The protobuf names an instruction by its whole text: %add.1 = f32[8] add(...).
    ops = ops.with_columns(
        renamed(ops["name"], lambda text: text.lstrip("%").split(" = ")[0]).alias("name")
    )
    whole = others.join(ops, on="parent", how="anti", maintain_order="left")
    return pl.concat([whole, ops.select(whole.columns)]).drop("is_op", "parent")


def _on_the_cpu(events: Events, columns: _Columns, on_host: Mask) -> pl.DataFrame:
    """Return the CPU backend's instructions as work, on whichever thread ran them.

    One that hands its work to other threads leaves only a short event, so each lasts until the
    next of its run starts or the run completes. A loop holds its body's events, and keeps only
    the time before them.
    """
    in_a_run = on_host & (events["correlation"] == ABSENT)
    is_work = in_a_run & (events["module"] != NONE)
    is_work &= ~events.named(lambda name: name.startswith("end: "))
    completes = in_a_run & events.named(lambda name: name.startswith("ThunkExecutor::Execute"))
    axis = ThreadAxis(events)
    at_least: Ints = events["end"].copy()
    loops = axis.enclosing(np.flatnonzero(is_work & (events["end"] > events["start"])))
    at_least[loops] = events["start"][loops]
    spans = span_table(
        events,
        np.where(is_work | completes, Kind.KERNEL, DROP),
        device=np.maximum(events["ordinal"], 0),
        run=events["run"],
        at_least=at_least,
        **columns,
    )
    run = ("run", "device")
    until = pl.col("start_ns").shift(-1).over(run).fill_null(pl.col("done"))
    return (
        spans.with_columns(done=pl.col("end_ns").max().over(run))
        .drop_nulls("module")
        .sort("start_ns", maintain_order=True)
        .with_columns(
            end_ns=pl.when(pl.col("run").is_null())
            .then("end_ns")
            .otherwise(pl.max_horizontal("at_least", until))
        )
        .drop("at_least", "done")
    )


def _copies_on_the_cpu(events: Events) -> pl.DataFrame:
    """Return the CPU backend's copies of NumPy arrays, each `sent` by the latest transfer call.

    It copies an array that it cannot use in place, on a thread of its own.
    """
    is_copy = events.named(lambda name: name == _COPY_IN)
    calls = np.sort(events["start"][events.named(_PATTERNS[_Type.TRANSFER].match)])
    sent = np.append(ABSENT, calls)[np.searchsorted(calls, events["start"], side="right")]
    copies = span_table(events, np.where(is_copy, Kind.MEMCPY, DROP), sent=sent)
    return copies.with_columns(name=pl.lit("Memcpy HtoD", pl.Categorical), device=0)
