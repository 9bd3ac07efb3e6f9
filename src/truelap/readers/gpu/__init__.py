"""Builds a recording from what a GPU vendor's profiler saw, be it Nsight Systems or rocprofv3.

Such a profiler knows no framework. It has the calls into the runtime, the work on each device,
and the ranges that the program marked with NVTX or ROCTx. A format turns its tables into records
with `calls`, `ranges` and `work`, and `build` makes a rank of each process that used a GPU.
"""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from truelap.base.units import counted
from truelap.model.kinds import RUNTIME_CALLS, Kind
from truelap.model.notes import Note
from truelap.model.recording import (
    DEPENDENCIES,
    KIND,
    SPANS,
    TRACKS,
    Recording,
    side_by_side,
)
from truelap.readers.assemble import with_roles
from truelap.readers.classify import call_kind
from truelap.readers.gpu.autograd import with_autograd_threads
from truelap.readers.gpu.markers import name_ranges, with_steps
from truelap.readers.limits import EVENTS

NOTHING_TRACED = "nothing-traced"
"""The kind of the note on a capture that is sound, but empty."""
LOCAL_RANKS = "local-ranks"
"""The kind of the note which says that the ranks only number the processes of one file."""

Labels = Mapping[tuple[int, int], str]
"""Names by process id, and then by thread id or by device."""

_RECORDS = pl.Schema(
    dict.fromkeys(("pid", "tid", "device"), pl.Int64())
    | {name: dtype for name, dtype in SPANS.items() if name != "track"}
)


def calls(table: pl.DataFrame) -> pl.DataFrame:
    """Return runtime calls as records, from `pid`, `tid`, `name`, `start_ns`, `end_ns`, `link`."""
    names = table["name"].cast(pl.Categorical).fill_null("(unnamed)")
    kinds = {name: call_kind(name).label for name in names.unique()}
    return _records(table.with_columns(names, kind=names.replace_strict(kinds, return_dtype=KIND)))


def ranges(table: pl.DataFrame) -> pl.DataFrame:
    """Return marked ranges as records, from the same columns as `calls`. They launch nothing."""
    return _records(name_ranges(table.drop("link", strict=False)))


def work(table: pl.DataFrame, kind: Kind) -> pl.DataFrame:
    """Return device work as records. It also has a `device`, and its `tid` is its stream."""
    return _records(table.with_columns(pl.col("device").fill_null(0), kind=pl.lit(kind.label)))


def _records(table: pl.DataFrame) -> pl.DataFrame:
    given = table.select(pl.col(name).cast(_RECORDS[name]) for name in _RECORDS if name in table)
    records = pl.concat([_RECORDS.to_frame(), given], how="diagonal")
    return records.with_columns(
        pl.col("pid", "tid").fill_null(0), pl.col("name").fill_null("(unnamed)")
    )


def build(
    records: list[pl.DataFrame],
    *,
    advice: str,
    devices: Labels,
    threads: Labels | None = None,
    dependencies: pl.DataFrame | None = None,
) -> Recording:
    """Return the recording of some records. `advice` is how to record both calls and work.

    `dependencies` is that side table, with a `pid` in place of its `track` and `device`.
    """
    given = pl.concat([_RECORDS.to_frame(), *records])
    EVENTS.check(given.height)
    # A profiler that got no timestamp for an event writes 0 for its start and end.
    timed = given.filter(pl.col("end_ns") >= pl.col("start_ns"), pl.col("end_ns") != 0)
    if timed.is_empty():
        message = f"The profiler saw no GPU work, runtime call or marked range; {advice}."
        return Recording(notes=(Note(NOTHING_TRACED, message),))
    notes = []
    if untimed := given.height - timed.height:
        notes.append(Note("skipped", f"Left out {counted(untimed, 'event')} with no usable time."))
    if not timed["kind"].is_in([kind.label for kind in RUNTIME_CALLS]).any():
        notes.append(Note("no-calls", f"To see launches and waits, {advice}."))

    first_device = timed.group_by("pid").agg(pl.min("device")).sort("device", "pid")
    pids = first_device.drop_nulls()["pid"].to_list() or first_device["pid"].to_list()
    if idle := first_device.height - len(pids):
        left_out = counted(idle, "process", "processes")
        notes.append(Note("skipped", f"Left out {left_out} that ran nothing on a GPU."))
    processes = []
    for pid in pids:
        process = _process(timed.filter(pid=pid), pid, devices, threads or {})
        if dependencies is not None:
            process = _with_dependencies(process, dependencies.filter(pid=pid).drop("pid"))
        processes.append(process)
    return _as_ranks(processes).with_notes(*notes)


def _process(records: pl.DataFrame, pid: int, devices: Labels, threads: Labels) -> Recording:
    """Return one process's recording. As in PyTorch's traces, a stream's `pid` is its device."""
    places = records.select("device", "tid").unique().sort("device", "tid")
    rows = [
        (0, None, str(pid), str(tid), "helper", None, threads.get((pid, tid)))
        if device is None
        else (0, None, str(device), str(tid), "device", device, devices.get((pid, device)))
        for device, tid in places.iter_rows()
    ]
    spans = records.join(
        places.with_row_index("track"), ["device", "tid"], nulls_equal=True, maintain_order="left"
    )
    spans = Recording(spans.select(*SPANS).cast(SPANS).rechunk()).sorted().spans
    recording = with_steps(Recording(spans, pl.DataFrame(rows, TRACKS, orient="row")))
    tracks = with_roles(recording.tracks, recording.spans)
    return with_autograd_threads(replace(recording, tracks=tracks))


def _with_dependencies(process: Recording, dependencies: pl.DataFrame) -> Recording:
    """Put each dependency on its stream's track. One whose stream ran no work says nothing."""
    streams = process.tracks.with_row_index("track").filter(role="device")
    streams = streams.select(pl.col("track").cast(pl.Int32), "device", stream=pl.col("tid"))
    streams = streams.cast({"stream": pl.Int64}).unique("stream", keep="none")
    placed = streams.join(dependencies, on="stream", maintain_order="right")
    return replace(process, tables={DEPENDENCIES: placed}) if placed.height else process


def _as_ranks(processes: list[Recording]) -> Recording:
    """Join the processes. A lone one has no rank, so that its file's name can give it one."""
    recording = processes[0]
    if len(processes) > 1:
        recording = side_by_side([it.with_rank(rank) for rank, it in enumerate(processes)])
        message = f"Numbered {len(processes)} processes as ranks, in the order of their GPUs."
        recording = recording.with_notes(Note(LOCAL_RANKS, message))
    names = recording.tracks.filter(role="device")["label"].drop_nulls()
    if names.is_empty():
        return recording
    return replace(recording, metadata={"devices": names.unique(maintain_order=True).to_list()})
