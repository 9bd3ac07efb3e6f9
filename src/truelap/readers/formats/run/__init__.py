"""A run folder to recordings, one a rank."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import polars as pl

from truelap.base.units import counted
from truelap.model.excerpt import TimeRange
from truelap.model.notes import Note
from truelap.model.recording import TRACKS, Recording, side_by_side
from truelap.model.stored.run_folder import (
    LAP_SPANS,
    WINDOW_PREFIX,
    WORKER_SPANS_NS,
    Window,
    facts_of,
    is_run,
    journals_of,
    runs_in,
)
from truelap.readers.chunks import Progress
from truelap.readers.formats.run.coverage import Chosen, choose, coverage_notes, covered, is_whole
from truelap.readers.formats.run.process import Process
from truelap.readers.formats.run.window import read_window, trimmed

_METADATA = ("command", "host", "processor", "cores")


@dataclass(frozen=True, eq=False)
class RunRank:
    """One rank's processes, which can be read on any machine that sees the folder."""

    path: Path
    rank: int
    processes: list[Process]
    chosen: Chosen
    has_workers_laps: bool
    heading: Recording = field(default_factory=Recording)
    """The notes and metadata of the whole run, which its first rank carries."""

    @property
    def size(self) -> int:
        """The bytes of its traces."""
        folders = (it.folder / each.folder for it in self.processes for each in self._windows(it))
        return sum(file.stat().st_size for folder in folders for file in folder.glob("*"))

    def read(self, progress: Progress = lambda _: None) -> Recording:
        """Its laps and fallbacks, and the chosen windows."""
        parts = [part for process in self.processes for part in self._parts(process, progress)]
        recording = side_by_side([self.heading, *parts])
        versions = dict(recording.metadata.get("versions", {}))
        for process in self.processes:
            versions |= process.versions
        return replace(
            recording,
            tracks=recording.tracks.with_columns(rank=pl.lit(self.rank, TRACKS["rank"])),
            metadata={**recording.metadata, "versions": versions},
        )

    def _windows(self, process: Process) -> list[Window]:
        return self.chosen.get(process.folder, [])

    def _parts(self, process: Process, progress: Progress) -> Iterator[Recording]:
        tables = process.tables()
        as_recorded = {it.folder: TimeRange(it.start_ns, it.end_ns) for it in process.windows}
        for window in self._windows(process):
            files = (process.folder / window.folder).glob("*")
            yield read_window(files, process.pid, progress, window)
            # The journal covers the whole run. Its rows from this window move with the spans.
            during = {}
            for name, table in tables.items():
                if "start_ns" in table:
                    inside = as_recorded[window.folder].overlaps(table)
                    during[name], tables[name] = table.filter(inside), table.filter(~inside)
            yield trimmed(Recording(tables=during), window)
        # A worker is killed with its window open, so it has no record of one.
        for folder in sorted(process.folder.glob(f"{WINDOW_PREFIX}*")) if process.is_worker else ():
            files = (it for it in folder.glob("*") if self.has_workers_laps or it.name != LAP_SPANS)
            yield _as_helpers(read_window(files, process.pid, progress))
        shown = {None, *(window.folder for window in self._windows(process))}
        notes = tuple(note for note, window in process.notes if window in shown)
        yield Recording(tables=tables, notes=notes)


def ranks_of(folder: Path) -> list[RunRank]:
    """The ranks of a run, or of the latest run kept in a folder."""
    *earlier, run = [folder.absolute()] if is_run(folder) else runs_in(folder.absolute())
    facts, processes = facts_of(run), [Process.of(journal) for journal in journals_of(run)]
    chosen = choose(processes)
    if any(window.events for windows in chosen.values() for window in windows):
        _drop_idle_notes(processes)
    has_workers_laps = _is_early(processes, chosen, facts["started_ns"])
    notes = [*coverage_notes(processes, chosen, facts), *_other_runs(run, earlier)]
    heading = Recording(notes=tuple(notes), metadata=_metadata(facts, chosen))
    first = min((it.rank for it in processes if it.rank is not None), default=0)
    by_rank: dict[int, list[Process]] = {first: []}
    for process in processes:
        by_rank.setdefault(first if process.rank is None else process.rank, []).append(process)
    return [
        RunRank(
            run,
            rank,
            members,
            {it.folder: chosen[it.folder] for it in members if it.folder in chosen},
            has_workers_laps,
            heading if rank == first else Recording(),
        )
        for rank, members in sorted(by_rank.items())
    ]


def read_run(folder: Path, progress: Progress = lambda _: None) -> Recording:
    """All of a run's ranks at once."""
    return side_by_side([rank.read(progress) for rank in ranks_of(folder)])


def _is_early(processes: list[Process], chosen: Chosen, started_ns: int) -> bool:
    """Whether the report covers the whole run, and workers kept single laps throughout."""
    is_short = all(it.last_seen_ns - started_ns <= WORKER_SPANS_NS for it in processes)
    return is_short and all(is_whole(windows) for windows in chosen.values())


def _as_helpers(recording: Recording) -> Recording:
    """A worker's wait for its next task is not time to be explained."""
    role = pl.col("role").replace("main", "helper")
    return replace(recording, tracks=recording.tracks.with_columns(role))


def _drop_idle_notes(processes: list[Process]) -> None:
    """That a launcher never used the GPU is no news, once its ranks have."""
    for process in processes:
        process.notes = [it for it in process.notes if it[0].kind != "not-started"]


def _metadata(facts: dict[str, Any], chosen: Chosen) -> dict[str, Any]:
    known = {key: facts[key] for key in _METADATA if key in facts}
    return known | {"windows": covered(chosen, facts["started_ns"])}


def _other_runs(run: Path, earlier: list[Path]) -> Iterator[Note]:
    if earlier:
        yield Note(
            "other-runs",
            f"This is the latest run in the folder, {run.name}. To see one of the "
            f"{counted(len(earlier), 'earlier run')}, name its own folder: {earlier[-1]}.",
        )
