"""The device's side of a JAX trace: GPU streams, TPU modules and XLA's pool threads."""

import re

import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints
from truelap.model.kinds import SENTINEL, Kind
from truelap.model.recording import interned
from truelap.readers.assemble import DROP, span_table
from truelap.readers.events import Events, ThreadAxis
from truelap.readers.json.batch import ABSENT

_DEVICE = re.compile(r"/device:(\w+):(\d+)")


def work_spans(events: Events) -> pl.DataFrame:
    """Device work, with its `module`, its `run` and, on a GPU, when it was `sent`."""
    module = interned(events.texts, events["module"]).cast(pl.String)
    work = pl.concat(
        [_on_accelerators(events, module), _on_the_cpu(events, module)], how="diagonal_relaxed"
    )
    return work.filter(pl.col("module").ne_missing(f"jit_{SENTINEL}"))


def device_names(events: Events, work: pl.DataFrame) -> dict[int, str]:
    """The kind of each device that worked: GPU, TPU or CPU."""
    names = {}
    for thread, device in work.select("thread", "device").unique().sort("thread").iter_rows():
        found = _device(events, events.threads[thread][0])
        if found or device not in names:
            names[device] = found[1] if found else "CPU"
    return names


def _device(events: Events, pid: str) -> re.Match[str] | None:
    return _DEVICE.search(events.names.get((pid, ""), ""))


def _on_accelerators(events: Events, module: pl.Series) -> pl.DataFrame:
    """A GPU's streams, or else a TPU's modules. A device's other lines repeat those."""
    streamed = {pid for (pid, _), name in events.names.items() if name.startswith("Stream")}

    def number(pid: str, tid: str) -> int:
        line = "Stream" if pid in streamed else "XLA Modules"
        found = _device(events, pid)
        return int(found[2]) if found and events.names.get((pid, tid), "").startswith(line) else -1

    device = np.array([number(*thread) for thread in events.threads], np.int64)[events["thread"]]
    kind = np.where(device < 0, DROP, events.by_label(lambda _, name: _work_kind(name)))
    on_host = ~events.on_threads(lambda pid, _: _device(events, pid))
    calls = pl.DataFrame({"correlation": events["correlation"], "sent": events["start"]})
    calls = calls.filter(pl.Series(on_host) & (pl.col("correlation") != ABSENT))
    work = span_table(
        events,
        kind,
        device=device,
        module=module,
        run=events["run"],
        correlation=events["correlation"],
    )
    named_after = pl.col("name").cast(pl.String).str.extract(r"^(jit_.*)\(\d+\)$")
    return (
        work.join(calls.unique("correlation"), on="correlation", how="left", maintain_order="left")
        .with_columns(pl.col("module").fill_null(named_after))
        .drop("correlation")
    )


def _work_kind(name: str) -> Kind:
    if name.startswith("Memcpy"):
        return Kind.MEMCPY
    return Kind.MEMSET if name.startswith("Memset") else Kind.KERNEL


def _on_the_cpu(events: Events, module: pl.Series) -> pl.DataFrame:
    """Instructions, on whichever thread ran them.

    One that hands its work to other threads leaves only a short event, so each lasts until
    the next of its run starts or the run completes. A loop holds its body's events, and
    keeps only the time before them.
    """
    on_host = ~events.on_threads(lambda pid, _: _device(events, pid))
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
        module=module,
        run=events["run"],
        at_least=at_least,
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
