"""Nsight Systems' SQLite exports, from 2022 on.

An export also holds the program's environment and output, in `StringIds` among other places. So
only the strings that events refer to are ever read.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import polars as pl

from truelap.base.background import Started
from truelap.base.units import counted
from truelap.model.kinds import GRAPH_TRACE, Kind
from truelap.model.notes import Note
from truelap.model.recording import DEPENDENCY_KIND, Recording
from truelap.readers import gpu
from truelap.readers.sqlite import Database

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_EXPORT_TABLES = ("META_DATA_EXPORT", "EXPORT_META_DATA")
_ADVICE = "record with `nsys profile --trace=cuda,nvtx`"
_TIMES = {"start_ns": "start", "end_ns": "end"}
_ON_STREAM = {"id": "globalPid", "device": "deviceId", "tid": "streamId", "link": "correlationId"}

_ID_RANGE = 1 << 24
_PID = pl.col("id") // _ID_RANGE % _ID_RANGE
_TID = pl.col("id") % _ID_RANGE
"""A global id packs the machine, the process and the thread into one number."""

_RANGE_TYPES = "eventType IN (59, 60, 70, 71)"
_BACKTRACE_CLASS = 67
_DIRECTIONS = dict(enumerate(["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD"], 1))
_DIRECTIONS |= {9: "HtoH", 10: "PtoP", 11: "HtoD", 12: "DtoH", 13: "DtoD"}
_MEMORY = dict(enumerate(["Pageable", "Pinned", "Device", "Array", "Managed", "Device", "Managed"]))
_WAITS = {
    "stream": "StreamSynchronize",
    "event": "EventSynchronize",
    "stream_wait_event": "StreamWaitEvent",
}


def recognises(database: Database) -> bool:
    """Return whether the database has Nsight Systems' tables."""
    return any(name in (*_EXPORT_TABLES, "StringIds") for name in database.tables)


def read(database: Database) -> Recording:
    """Read the CUDA calls, the device work and the NVTX ranges, and put them on the wall clock."""
    # Calls and kernels are the two large tables, and SQLite scans them without the GIL.
    scan = Started(partial(_work, database, "KERNEL", name="demangledName"))
    calls, graphs = _calls(database), _graph_launches(database)
    kernels = _kernels(database, scan.result())
    recording = gpu.build(
        [_ranges(database), calls, kernels, graphs, *_transfers(database)],
        advice=_ADVICE,
        devices=_device_names(database, calls["pid"].unique().to_list()),
        threads=_thread_names(database),
        dependencies=_dependencies(database, calls),
    )
    if graphs.height:
        message = (
            f"Each of {counted(graphs.height, 'graph launch', 'graph launches')} is one piece of "
            "work. To see their kernels, record with --cuda-graph-trace=node."
        )
        recording = recording.with_notes(Note("whole-graphs", message))
    began = database.select("TARGET_INFO_SESSION_START_TIME", ns="utcEpochNs")["ns"].max()
    on_wall_clock = pl.col("^(start|end)_ns$") + (began or 0)
    recording = recording.map_tables("start_ns", lambda table: table.with_columns(on_wall_clock))
    return replace(recording, metadata={**recording.metadata, **_version(database)})


def _strings(database: Database, ids: pl.Series) -> dict[int, str]:
    listed = ", ".join(map(str, ids.drop_nulls().unique()))
    found = database.select(
        "StringIds", id="id", text="value", texts=["text"], where=f"id IN ({listed})"
    )
    return dict(found.iter_rows())


def _names(database: Database, ids: pl.Series, tidy: Callable[[str], str] = str) -> pl.Series:
    """Return the strings of some ids, as an interned column."""
    names = {key: tidy(text) for key, text in _strings(database, ids).items() if text}
    known = pl.DataFrame(
        [list(names), list(names.values())], {"id": int, "name": pl.Categorical}, orient="col"
    )
    return ids.to_frame("id").join(known, on="id", how="left", maintain_order="left")["name"]


def _calls(database: Database) -> pl.DataFrame:
    """Return the runtime and driver calls, with names such as `cudaFree` for `cudaFree_v3020`."""
    columns = {"id": "globalTid", "link": "correlationId", "name": "nameId", "by": "eventClass"}
    table = database.select(f"{_CUPTI}RUNTIME", **_TIMES, **columns)
    if (table["by"] == _BACKTRACE_CLASS).any():
        # Old versions record a call a second time, around the first, when they take its stack.
        is_repeat = (pl.col("by") == _BACKTRACE_CLASS) & (pl.len().over("id", "link") > 1)
        table = table.filter(~is_repeat)
    names = _names(database, table["name"], lambda name: re.sub(r"(_v\d+)+$", "", name))
    return gpu.calls(table.with_columns(names, pid=_PID, tid=_TID))


def _ranges(database: Database) -> pl.DataFrame:
    columns = {"id": "globalTid", "text": "text", "text_id": "textId"}
    table = database.select("NVTX_EVENTS", **_TIMES, **columns, texts=["text"], where=_RANGE_TYPES)
    registered = _strings(database, table["text_id"])
    name = pl.coalesce(
        "text", pl.col("text_id").replace_strict(registered, default=None, return_dtype=pl.String)
    )
    return gpu.ranges(table.with_columns(name=name, pid=_PID, tid=_TID))


def _work(database: Database, table: str, **columns: str) -> pl.DataFrame:
    found = database.select(_CUPTI + table, **_TIMES, **_ON_STREAM, **columns)
    return found.with_columns(pid=_PID)


def _kernels(database: Database, table: pl.DataFrame) -> pl.DataFrame:
    return gpu.work(table.with_columns(_names(database, table["name"])), Kind.KERNEL)


def _graph_launches(database: Database) -> pl.DataFrame:
    table = _work(database, "GRAPH_TRACE", graph="graphId")
    name = pl.format("CUDA graph {}", "graph")
    return gpu.work(table.with_columns(name=name, detail=pl.lit(GRAPH_TRACE)), Kind.KERNEL)


def _transfers(database: Database) -> list[pl.DataFrame]:
    """Return the copies and the memsets, named as PyTorch's profiler names them."""

    def word(column: str, words: dict[int, str]) -> pl.Expr:
        return pl.col(column).replace_strict(words, default="Unknown", return_dtype=pl.String)

    copies = _work(database, "MEMCPY", way="copyKind", source="srcKind", target="dstKind")
    route = word("way", _DIRECTIONS), word("source", _MEMORY), word("target", _MEMORY)
    copies = copies.with_columns(name=pl.format("Memcpy {} ({} -> {})", *route))
    memsets = _work(database, "MEMSET", target="memKind")
    memsets = memsets.with_columns(name=pl.format("Memset ({})", word("target", _MEMORY)))
    return [gpu.work(copies, Kind.MEMCPY), gpu.work(memsets, Kind.MEMSET)]


def _dependencies(database: Database, calls: pl.DataFrame) -> pl.DataFrame:
    """Return the stream or event that each wait was for, where the file has it.

    A record's own type and device are wrong in some versions, so its call's name gives the kind.
    """
    keys = {"id": "globalPid", "link": "correlationId", "stream": "streamId", "event": "eventId"}
    waits = database.select(f"{_CUPTI}SYNCHRONIZATION", **_TIMES, **keys).with_columns(pid=_PID)
    events = database.select(f"{_CUPTI}CUDA_EVENT", **keys).select(
        "link", "event", pid=_PID, wait_stream="stream", wait_link="link"
    )
    name = pl.col("name").cast(pl.String)
    kind = pl.coalesce(
        pl.when(name.str.contains(call)).then(pl.lit(kind, DEPENDENCY_KIND))
        for kind, call in _WAITS.items()
    )
    waits = waits.join(calls.select("pid", "link", "name"), on=["pid", "link"])
    # Ids count up within a process, so the last record of an event before a wait has a lower one.
    waits = waits.sort("link").join_asof(
        events.sort("link"), on="link", by=["pid", "event"], check_sortedness=False
    )
    stream = pl.when(kind == "event").then("wait_stream").otherwise("stream")
    return (
        waits.with_columns(kind=kind, stream=stream)
        .filter(pl.col("kind").is_not_null())
        .filter((pl.col("kind") == "stream") | pl.col("wait_link").is_not_null())
        .unique(["pid", "link"], keep="first", maintain_order=True)
        .select("pid", *_TIMES, "kind", "link", "stream", "wait_stream", "wait_link")
    )


def _thread_names(database: Database) -> gpu.Labels:
    threads = database.select("ThreadNames", id="globalTid", name="nameId")
    named = threads.select(_names(database, threads["name"]), pid=_PID, tid=_TID)
    return {(pid, tid): name for name, pid, tid in named.iter_rows()}


def _device_names(database: Database, pids: list[int]) -> gpu.Labels:
    """Return each process's names for its devices, which `CUDA_VISIBLE_DEVICES` may renumber."""
    gpus = database.select("TARGET_INFO_GPU", id="id", name="name", texts=["name"])
    visible = database.select("TARGET_INFO_CUDA_DEVICE", pid="pid", device="cudaId", id="gpuId")
    names = {(pid, number): name for pid in pids for number, name in gpus.iter_rows()}
    renumbered = visible.join(gpus, on="id").iter_rows()
    return names | {(pid, device): name for pid, device, _, name in renumbered}


def _version(database: Database) -> dict[str, dict[str, str]]:
    where = "name = 'EXPORT_PRODUCT_VERSION'"
    for table in _EXPORT_TABLES:
        for version in database.select(table, text="value", texts=["text"], where=where)["text"]:
            return {"versions": {"nsys": version}}
    return {}
