"""The critical path: the chain of host stretches and device work on which the total time depends.

It runs back from the recording's end, at each node along the edge that held that node up. Speeding
up anything off the path saves nothing.
"""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Analysis, Column, Table, Unit, largest_first
from truelap.analysis.core.attribution import OUTSIDE, HostSlices
from truelap.analysis.core.streams import QUEUED_NS
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.baseline import BASELINE, is_too_large
from truelap.analysis.replay.graph import GRAPH, Alteration, Graph
from truelap.analysis.replay.links import Why
from truelap.analysis.replay.pace import STOPWATCH
from truelap.analysis.tables.budget import SHARES, STEADY_TIMES, imports_ns, lacks_launches
from truelap.analysis.tables.operators import in_words, outside_row, row_names
from truelap.analysis.tables.threads import WALL_NS
from truelap.base.intervals import NONE, IntervalSet, Ints, covered_before, places, ranges
from truelap.model.kinds import Kind
from truelap.model.recording import interned

UNRECORDED, NOT_RECORDED = "[unrecorded work]", "[not recorded]"

_MAX_SLICES, _SAMPLES = 500_000, 100_000
"""Host time that is cut finer than this is named by evenly spaced samples."""
_GAP, _STALL, _UNSEEN, _BETWEEN = -10, -11, -12, -13
_OWN_NAMES = ["[gaps before kernels]", UNRECORDED, NOT_RECORDED, "[between operators]"]
"""Owners beyond those of `attribution`, and their names: a device's short and long idle times,
time outside what was recorded, and that of threads other than the main one between their events."""
_PIECES = pl.Schema(
    {"name": pl.Categorical(), "on_device": pl.Boolean()}
    | dict.fromkeys(("start_ns", "end_ns", "steady_ns"), pl.Int64())
)


def _path(analysis: Analysis) -> pl.DataFrame:
    """Return the path's pieces in order, timed by the clock of the rank on which it ends."""
    if is_too_large(analysis) or not analysis[BASELINE].replayed:
        return _PIECES.to_frame()
    if not sum(analysis[SHARES].values()) or lacks_launches(analysis.attribution.timeline):
        return _PIECES.to_frame()  # Nothing says what waited for what.
    parts, walker = analysis[STOPWATCH].parts, _Walker(analysis[GRAPH])
    longest_rank = parts.filter(pl.col("rank") == pl.col("rank").first())["part"]
    working = filter(analysis[STOPWATCH].has_work, longest_rank)
    pieces = (each for part in working for each in _in_part(analysis, walker, part))
    return pl.concat([_PIECES.to_frame(), *pieces])


def _in_part(analysis: Analysis, walker: "_Walker", part: int) -> Iterator[pl.DataFrame]:
    """Yield the path up to the last steady step's completion, and then the path after it.

    From the very end alone, it would miss the device if the trace lacks its last work.
    """
    graph, stopwatch, steps = analysis[GRAPH], analysis[STOPWATCH], analysis.attribution.steps
    timeline, time = graph.timeline, graph.replayed
    in_part = timeline.part[timeline.track[steps.rows]] == part
    steady = np.flatnonzero(stopwatch.is_steady & in_part)
    ends = [stopwatch.completing_node(step, time) for step in steady[-1:]]
    in_steps = IntervalSet.of(steps.begun[steady], steps.complete[steady])
    since, part_end = (int(it[part]) for it in stopwatch.extents(time))
    legs = [(node, round(time[node])) for node in ends]
    for node, until in (*legs, (stopwatch.last_node(part, time), part_end)):
        row, end = _pieces(analysis, *walker.runs_to(node, since))
        analysis.tidy()
        row, edges = np.append(row, np.int32(_UNSEEN)), np.concatenate(([since], end, [until]))
        since, track = until, graph.track[node]
        np.maximum.accumulate(np.minimum(edges, since, out=edges), out=edges)
        kept = np.flatnonzero(edges[1:] > edges[:-1])
        row, edges = row[kept], np.append(edges[kept], since)
        recorded = timeline.part_to_recorded(edges, track)
        columns = (
            _names(timeline, row, np.diff(edges)),
            (row == _GAP) | ((row >= 0) & (timeline.kind[row.clip(0)] >= Kind.KERNEL)),
            *(recorded[:-1], recorded[1:]),
            np.diff(covered_before(in_steps.start, in_steps.end, edges)),
        )
        yield pl.DataFrame(dict(zip(_PIECES, columns, strict=True)), _PIECES)


class _Walker:
    """Follows the edges that held nodes up. Along a lane, that is a range of nodes."""

    def __init__(self, graph: Graph) -> None:
        self._graph, time = graph, graph.replayed
        step, delay = graph.weights(Alteration())
        step[1:] += time[:-1]
        is_free = graph.is_first | (step < time)
        holding = np.flatnonzero(time[graph.tail] + delay >= time[graph.head])
        self._edge = np.full(len(time), NONE, np.int32)
        self._edge[graph.head[holding]] = holding
        self._run_start = np.maximum.accumulate(np.arange(len(time), dtype=np.int32) * is_free)

    def runs_to(self, node: int, since: int) -> tuple[Ints, Ints, Ints]:
        """Return each run's first and last nodes, and what puts its times on `node`'s clock."""
        graph, runs, shift = self._graph, [], 0
        while True:
            first = self._run_start.item(node)
            runs.append((first, node, shift))
            edge = self._edge.item(first)
            if edge == NONE or graph.replayed.item(first) + shift <= since:
                break
            if graph.why.item(edge) in (Why.ARRIVAL, Why.RELEASE):
                shift += graph.delay.item(edge)
            node = graph.tail.item(edge)
        first, last, shifts = np.array(runs[::-1], np.int64).T
        return first, last, shifts


def _pieces(analysis: Analysis, first: Ints, last: Ints, shift: Ints) -> tuple[Ints, Ints]:
    """Return the owner and the end of each slice of host time, gap and kernel along the runs."""
    graph, slices = analysis[GRAPH], analysis[_SLICES]
    time, hosts = graph.replayed, len(graph.instants)

    def at(nodes: Ints) -> Ints:
        return time[nodes].round().astype(np.int64)

    def on_host(runs: Ints) -> tuple[Ints, Ints, Ints]:
        began, ended = graph.instants[first[runs]], graph.instants[last[runs]]
        low = np.searchsorted(slices.edges, began, "right")
        high = np.maximum(np.searchsorted(slices.edges, ended), low) + 1
        run, edge = ranges(low, high)
        owner = np.pad(slices.owner, 1, constant_values=NONE)[edge]
        owner[owner == NONE] = _BETWEEN
        end = slices.edges.take(edge, mode="clip")
        end[np.cumsum(high - low) - 1] = ended
        end += ((at(last) + shift)[runs] - ended)[run]
        return runs[run], owner, end

    def on_device(runs: Ints) -> tuple[Ints, Ints, Ints]:
        run, node = ranges(first[runs], last[runs] + 1)
        owner = graph.timeline.work[graph.lanes.work[(node - hosts) // 2]]
        owner[(node - hosts) % 2 == 0] = _GAP
        return runs[run], owner, at(node) + shift[runs][run]

    # Another rank's recording may have begun after the path did.
    earlier = np.where(first[:1] < hosts, _UNSEEN, _GAP).astype(np.int32)
    run, owners, ends = map(
        np.concatenate,
        zip(
            (np.array([-1], np.int32), earlier, at(first[:1]) + shift[0]),
            on_host(places(first < hosts)),
            on_device(places((first >= hosts) & (first < len(graph.track)))),
            strict=True,
        ),
    )
    order = np.argsort(run, kind="stable")
    return owners[order], ends[order]


def _names(timeline: Timeline, owner: Ints, length: Ints) -> pl.Series:
    names = row_names(timeline, np.where(owner <= _GAP, OUTSIDE, owner))
    owner = np.where((owner == _GAP) & (length > QUEUED_NS), _STALL, owner)
    others = interned(_OWN_NAMES, (_GAP - owner).clip(0))
    return others.zip_with(pl.Series(owner <= _GAP), names)


def _slices(analysis: Analysis) -> HostSlices:
    slices = analysis.attribution.slices
    is_many = len(slices.owner) > _MAX_SLICES
    return slices.sampled(analysis[WALL_NS] // _SAMPLES + 1) if is_many else slices


def host_share(analysis: Analysis) -> float:
    """Return the host's part of the critical path of the steady steps, or else of the whole."""
    rows = steady_path(analysis).filter(~pl.col("name").is_in([UNRECORDED, NOT_RECORDED]))
    return int(rows.filter(side="host")["ns"].sum()) / (int(rows["ns"].sum()) or 1)


def steady_path(analysis: Analysis) -> pl.DataFrame:
    """Return each `name` in words, with its `ns` on the path in the steady steps, if any.

    Like the verdict, it leaves out imports.
    """
    rows = analysis[PATH_TIMES]
    ns = pl.col("steady_ns" if rows["steady_ns"].sum() else "ns").sum()
    ranks = analysis[STEADY_TIMES].height
    importing_ns = 0 if rows["steady_ns"].sum() else imports_ns(analysis) // ranks
    rows = rows.group_by(in_words(analysis, pl.col("name")), "side").agg(ns=ns)
    is_outside = pl.col("name") == outside_row(analysis)
    rows = rows.with_columns(pl.col("ns") - importing_ns * is_outside)
    return largest_first(rows.filter(pl.col("ns") > 0), "ns")


def _path_times(analysis: Analysis) -> pl.DataFrame:
    pieces = analysis[PATH].with_columns(ns=pl.col("end_ns") - pl.col("start_ns"))
    totals = pieces.group_by("name", "on_device").agg(pl.sum("ns", "steady_ns"))
    side = pl.when("on_device").then(pl.lit("device")).otherwise(pl.lit("host"))
    named = totals.select(pl.col("name").cast(pl.String), side.alias("side"), "ns", "steady_ns")
    return largest_first(named, "ns")


_SLICES = Table("path_slices", _slices)
PATH = Table("path", _path)
PATH_TIMES = Table("path_times", _path_times, cached=True)
"""Each name's time on the path: in the whole recording, and in its steady steps."""
CRITICAL_PATH = Table(
    "critical_path",
    lambda analysis: analysis[PATH_TIMES].drop("steady_ns"),
    key="critical_path",
    title="Critical path",
    columns=(
        Column("name", "name", Unit.TEXT),
        Column("side", "side", Unit.TEXT),
        Column("ns", "time"),
        Column("share", "share", Unit.SHARE),
    ),
)
