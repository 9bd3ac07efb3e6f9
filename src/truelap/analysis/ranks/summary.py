"""One rank's recording reduced to small tables, which can be sent elsewhere and merged."""

from dataclasses import dataclass, replace

import polars as pl

from truelap.analysis.core.activity import Times
from truelap.analysis.core.analysis import Tables
from truelap.analysis.findings.finding import Finding
from truelap.analysis.ranks.communication import breakdown, collective_table, communication, doing
from truelap.model.notes import Note
from truelap.model.recording import Recording

_MOST_COLLECTIVES = 5_000


@dataclass(frozen=True, eq=False)
class Summary:
    """Its size goes with the number of names and steps, not of events."""

    tables: dict[str, pl.DataFrame]
    device_work: dict[str, dict[str, int]]
    findings: list[Finding]
    caveats: tuple[Note, ...]
    has_nodes: bool
    spans: int
    outline: Recording
    """The recording without its spans."""


def summarise(recording: Recording, pattern: str | None) -> Summary:
    """`pattern` names the communication kernels."""
    tables = Tables(recording)
    talking = communication(tables.books, pattern)
    collectives = collective_table(tables.books, talking)
    caveats = tables.caveats
    if collectives.height > _MOST_COLLECTIVES:
        message = f"Only the first {_MOST_COLLECTIVES:,} collectives were matched across ranks."
        caveats = (*caveats, Note("capped", message))
    return Summary(
        tables={
            "ops": tables.view(),
            "waits": tables.waits,
            "threads": tables.threads,
            "devices": tables.devices,
            "steps": tables.steps,
            "ranks": pl.DataFrame([breakdown(tables.books, talking, tables.wall_ns)]),
            "collectives": collectives.head(_MOST_COLLECTIVES),
        },
        device_work=tables.device_work,
        findings=tables.timeline_findings,
        caveats=caveats,
        has_nodes=not tables.view("node").is_empty(),
        spans=recording.spans.height,
        outline=replace(recording, spans=recording.spans.clear()),
    )


def view_of(recording: Recording, by: str) -> pl.DataFrame:
    """One more table, for the few who ask for it."""
    return Tables(recording).view(by)


def doing_in(recording: Recording, windows: Times) -> list[tuple[str, int]]:
    """What a rank did in some stretches, which are known only once all ranks are summarised."""
    return doing(Tables(recording).books, windows)
