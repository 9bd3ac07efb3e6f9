"""Decides which rank each of several recordings belongs to, and which to leave out.

A folder as users keep it holds more than one trace a rank. It may have a profile that was saved
from those traces, a file for each cycle of a profiler's schedule, or a trace of graphs being
captured before the real run. Each recording's `Origin` says enough to tell these apart.
"""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count, filterfalse, pairwise
from pathlib import Path

import polars as pl

from truelap.base.units import counted
from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.readers.copy_names import original_name

_TENSORBOARD_NAME = re.compile(r"(.*)\.\d+\.pt\.trace\.json")
_CAPTURE_PATH = re.compile(r"(?i)graph[_-]?capture|^capture_traces?/")
_SEPARATE_RUNS = (
    "No two of these files were recorded at the same time. If they are separate runs and not one "
    "job's ranks, this report mixes them: give one at a time, or two to `truelap diff`."
)


@dataclass(frozen=True)
class Origin:
    """Where and when one rank's share of a file was recorded."""

    path: Path
    rank: int | None
    host: str | None
    pids: frozenset[str]
    """The processes that have a main thread."""
    start_ns: int
    end_ns: int
    spans: int
    side_rows: int
    """The rows of its side tables, by which one with no spans, such as a snapshot, is known."""
    is_saved: bool
    """Whether truelap wrote the file, from another recording."""
    captures_graphs: bool
    launches_graphs: bool

    @classmethod
    def of(cls, share: Recording, path: Path, rank: int | None, *, is_saved: bool) -> "Origin":
        """Return the origin of a recording that has one rank."""
        spans = share.spans
        names = spans["name"].unique().cast(pl.String)
        return cls(
            path,
            rank,
            share.metadata.get("host"),
            frozenset(share.tracks.filter(role="main")["pid"]),
            start_ns=spans.select(pl.min("start_ns")).item() or 0,
            end_ns=spans.select(pl.max("end_ns")).item() or 0,
            spans=spans.height,
            side_rows=sum(table.height for table in share.tables.values() if "track" in table),
            is_saved=is_saved,
            captures_graphs=names.str.contains(r"^(cu|hip)\w*StreamBeginCapture").any(),
            launches_graphs=names.str.contains(r"^(cu|hip)\w*GraphLaunch").any(),
        )

    def overlaps(self, other: "Origin") -> bool:
        """Return whether the two were being recorded at any one time."""
        return self.start_ns < other.end_ns and other.start_ns < self.end_ns


def assign_ranks(origins: Sequence[Origin]) -> tuple[list[int | None], list[Note]]:
    """Return each recording's rank, or None to leave it out, and the notes that say why."""
    left_out = _saved_copies(origins)
    left_out |= _exact_copies({at: it for at, it in enumerate(origins) if at not in left_out})
    left_out |= _graph_captures({at: it for at, it in enumerate(origins) if at not in left_out})
    notes = [
        Note("skipped", f"Left out {origins[at].path.name}: {why}.") for at, why in left_out.items()
    ]
    kept = {at: origin for at, origin in enumerate(origins) if at not in left_out}
    ranks = {at: origin.rank for at, origin in kept.items() if origin.rank is not None}
    free = filterfalse(set(ranks.values()).__contains__, count())
    processes = _processes({at: origin for at, origin in kept.items() if at not in ranks})
    for places, rank in zip(processes, free, strict=False):
        ranks |= dict.fromkeys(places, rank)
    if cycles := sum(len(places) for places in processes if len(places) > 1):
        message = f"Took {cycles} files as successive windows of the process that wrote them."
        notes.append(Note("cycles", message))
    if processes and len(set(ranks.values())) > 1:
        unranked = counted(len(processes), "process", "processes")
        notes.append(Note("rank", f"Numbered {unranked} with no rank in reading order."))
        if _never_overlap([kept[at] for places in processes for at in places], len(processes)):
            notes.append(Note("separate-runs", _SEPARATE_RUNS))
    return [ranks.get(at) for at in range(len(origins))], list(dict.fromkeys(notes))


def _never_overlap(origins: list[Origin], processes: int) -> bool:
    """Return whether each of several processes' recordings ended before the next began."""
    ordered = sorted((it for it in origins if it.spans), key=lambda it: it.start_ns)
    is_apart = all(first.end_ns <= second.start_ns for first, second in pairwise(ordered))
    return is_apart and min(processes, len(ordered)) > 1


def _saved_copies(origins: Sequence[Origin]) -> dict[int, str]:
    """Return the saved recordings that repeat another. A trace wins, and then the longest."""
    kept = [origin for origin in origins if not origin.is_saved]
    saved = [at for at, origin in enumerate(origins) if origin.is_saved]
    copies = {}
    for at in sorted(saved, key=lambda at: origins[at].start_ns - origins[at].end_ns):
        if original := next((it for it in kept if _repeats(origins[at], it)), None):
            copies[at] = f"it repeats {'another saved' if original.is_saved else 'a'} trace here"
        else:
            kept.append(origins[at])
    return copies


def _repeats(saved: Origin, other: Origin) -> bool:
    is_same_process = bool(saved.pids & other.pids) or saved.pids == other.pids
    if other.is_saved:
        is_same_process &= saved.host == other.host
    is_same_rank = None in (saved.rank, other.rank) or saved.rank == other.rank
    has_spans = saved.end_ns > saved.start_ns
    is_same_time = saved.overlaps(other) if has_spans else saved.side_rows == other.side_rows > 0
    return is_same_process and is_same_rank and is_same_time


def _exact_copies(origins: dict[int, Origin]) -> dict[int, str]:
    """Return the files that are named as copies of another, and that hold the same events."""
    first: dict[object, Origin] = {}
    copies = {}
    for at, it in sorted(origins.items(), key=lambda item: len(item[1].path.name)):
        key = (it.path.parent, original_name(it.path.name), it.rank, it.host, it.pids)
        original = first.setdefault((*key, it.start_ns, it.end_ns, it.spans, it.side_rows), it)
        if original.path != it.path:
            copies[at] = f"it is a copy of {original.path.name}"
    return copies


def _graph_captures(origins: dict[int, Origin]) -> dict[int, str]:
    """Return the traces of graphs being captured, as vLLM and SGLang write, if there are others."""
    is_replayed = any(origin.launches_graphs for origin in origins.values())
    captures = [
        at
        for at, origin in origins.items()
        if not origin.launches_graphs
        if (origin.captures_graphs and is_replayed)
        or _CAPTURE_PATH.search(f"{origin.path.parent.name}/{origin.path.name}")
    ]
    why = "it records graphs being captured, not the program running; give it alone to see it"
    return dict.fromkeys(captures, why) if len(captures) < len(origins) else {}


def _processes(origins: dict[int, Origin]) -> list[list[int]]:
    """Group the recordings that one process made at different times, in reading order."""
    groups: list[list[int]] = []
    by_process: dict[object, list[list[int]]] = defaultdict(list)
    for at, origin in origins.items():
        worker = _TENSORBOARD_NAME.match(origin.path.name)
        # Containers on different hosts repeat process ids, but their recordings overlap in time.
        alike = by_process[origin.host, worker and worker[1], origin.pids or at]
        free = (it for it in alike if not any(origin.overlaps(origins[other]) for other in it))
        if (group := next(free, None)) is None:
            groups.append(group := [])
            alike.append(group)
        group.append(at)
    return groups
