"""The notes that say what is missing from a recording, and what that means for its figures."""

from collections.abc import Callable, Iterable, Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, Table
from truelap.analysis.tables.budget import (
    AWAITING_DEVICES,
    BUSY,
    PARTS_BY_DEVICE,
    lacks_launches,
    lost_graphs,
)
from truelap.analysis.tables.devices import DEVICES
from truelap.analysis.tables.threads import WALL, WALL_NS
from truelap.analysis.tables.waits import IS_UNEXPLAINED, WAITS, waiter
from truelap.base.intervals import NONE, IntervalSet
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note

_WORTH_A_NOTE_NS = 1_000_000
_USUAL_TAIL_NS = 50_000_000
"""Any trace that ends without a wait has about a step's work left over."""


def _caveats(analysis: Analysis) -> Iterator[Note]:
    """Yield a note for each thing that the recording lacks."""
    attribution, waits = analysis.attribution, analysis[WAITS].filter(IS_UNEXPLAINED)
    timeline = attribution.timeline
    yield from attribution.clock_notes
    launches = len(timeline.rows(Kind.LAUNCH))
    if launches and not len(timeline.work):
        yield Note(
            "no-device-work",
            f"The trace has {counted(launches, 'launch', 'launches')} but no device work, so no "
            "wait can be explained. The profiler may have had no access to the device.",
        )
    elif lost_graphs(timeline):
        yield Note(
            "no-device-work",
            "Most graph launches have no recorded work, so the device was busier than the trace "
            "shows. The verdict leaves this recording out.",
        )
    if other := len(timeline.rows(Kind.OTHER_WORK)):
        yield Note(
            "other-work",
            f"Counted {counted(other, 'device event')} of a category whose times may not be those "
            "of running work. They add to device time, but not to busy time or to any wait.",
        )
    orphans = int(np.sum(timeline.launch == NONE))
    if has_no_launches := lacks_launches(timeline):
        idle = analysis[DEVICES]["idle_ns"].to_numpy().min(initial=analysis[WALL_NS])
        yield Note(
            "launch-not-recorded",
            "The trace has no launches, so it cannot say why the device was idle for "
            f"{duration(idle)} of {duration(analysis[WALL_NS])}.",
        )
    elif orphans:
        yield Note(
            "launch-not-recorded",
            f"No launch was recorded for {counted(orphans, 'piece')} of device work, as "
            "happens to work queued before a trace begins. It counts under [launch not recorded].",
        )
    tail = 0 if has_no_launches else _after_the_host(analysis)
    if tail > max(analysis[WALL_NS] / 10, _USUAL_TAIL_NS):
        yield Note(
            "after-the-host",
            f"The device worked for {duration(tail)} after the host's last event. No call waited "
            "for that, so it is in device time and not in true time.",
        )
    unexplained = int(waits["unexplained_ns"].sum())
    unrecorded = max(
        0 if device is None else parts["unrecorded"].ns - analysis[AWAITING_DEVICES][device].ns
        for device, parts in analysis[PARTS_BY_DEVICE].items()
    )
    if 100 * unrecorded > analysis[WALL_NS] and not has_no_launches:
        yield Note(
            "unrecorded",
            f"For {duration(unrecorded)}, launched work waited while the device ran something "
            "that the trace lacks, such as work queued before it began. Shares leave that out.",
        )
    if (
        unexplained >= max(_WORTH_A_NOTE_NS, 2 * unrecorded)
        and 20 * unexplained >= attribution.slices.ns
    ):
        worst = waits.sort("unexplained_ns", descending=True, maintain_order=True).row(
            0, named=True
        )
        yield Note(
            "unexplained",
            f"No recorded work explains {duration(unexplained)} of blocking calls, "
            f"{duration(worst['unexplained_ns'])} of it in {waiter(worst)}. That time stays with "
            "the caller. The work may predate the trace or belong to another process.",
        )


def _after_the_host(analysis: Analysis) -> int:
    """Return the longest that a device was busy once the host's events had ended."""
    timeline = analysis.attribution.timeline
    first, last = timeline.host_extents
    if not len(ends := timeline.recorded_time(last[last > first])):
        return 0
    after = analysis[WALL] - IntervalSet.of(analysis[WALL].start[:1], ends.max(keepdims=True))
    return max(
        sum((parts[part] & after).ns for part in BUSY)
        for parts in analysis[PARTS_BY_DEVICE].values()
    )


def first_of_each(stacked: pl.DataFrame, keys: list[str], text: str) -> pl.DataFrame:
    """Merge the ranks' rows that have the same keys into the first, and name its rank in `text`."""
    rows = []
    for _, alike in stacked.group_by(keys, maintain_order=True):
        row, others = alike.row(0, named=True), alike["rank"].n_unique() - 1
        likewise = f" (and {counted(others, 'other')})" if others else ""
        rows.append(row | {text: f"Rank {row['rank']}{likewise}: {row[text]}"})
    return pl.DataFrame(rows, stacked.schema)


def note_table(name: str, find: Callable[[Analysis], Iterable[Note]]) -> Table[pl.DataFrame]:
    """Declare a table of notes about one rank. Ranks are merged into one note of each kind."""
    return Table(
        name,
        lambda analysis: pl.DataFrame(map(vars, find(analysis)), {"kind": str, "message": str}),
        merge=lambda stacked: first_of_each(stacked, ["kind"], "message").drop("rank"),
        cached=True,
    )


CAVEATS = note_table("caveats", _caveats)
