"""Which of a run's windows the report ranks, and how to say so."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from truelap.base.units import counted
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.stored.run_folder import FEWEST_EVENTS, Window
from truelap.readers.formats.run.process import Process
from truelap.readers.formats.run.window import read_window

_LONG_ENOUGH_NS = 2 * 10**9
_MOST_LISTED = 4
_WHOLE_RUN = "Laps and fallbacks cover the whole run."
_WHERE = {"start": ", warm-up included.", "later": ", leaving out its start.", "asked": "."}

Chosen = dict[Path, list[Window]]
"""The windows to read, by process's folder."""


def choose(processes: Sequence[Process]) -> Chosen:
    """Those that were asked for; else the latest that caught real work; else all that caught any.

    Ranks are compared with each other, so all of them give the same window.
    """
    programs = [it for it in processes if not it.is_worker]
    ranks = [it for it in programs if it.rank is not None and _events(it.windows) >= FEWEST_EVENTS]
    chosen: Chosen = {}
    for process in programs:
        asked = [window for window in process.windows if window.reason == "asked"]
        peers = ranks if process in ranks else [process]
        shared = set.intersection(*map(_worthy, peers))
        # The last window of a training run may have caught only its evaluation, or its saving.
        best = max(shared & _with_steps(peers[0]) or shared, default=None)
        later = [it for it in process.windows if it.number == best]
        chosen[process.folder] = asked or later or _not_empty(process)
    together = [window for rank in ranks for window in chosen[rank.folder]]
    for rank in ranks:
        chosen[rank.folder] = [_until_a_peer_stops(it, together) for it in chosen[rank.folder]]
    return chosen


def _until_a_peer_stops(window: Window, peers: list[Window]) -> Window:
    """While one rank writes its trace, the others wait for it in their next collective."""
    stopped = (
        it
        for it in peers
        if it.ended_by in ("time", "events")
        and window.start_ns < (it.start_ns + it.end_ns) / 2
        and it.end_ns < window.end_ns
        and it.number == window.number
    )
    if first := min(stopped, key=lambda it: it.end_ns, default=None):
        end_step = min(window.end_step, first.end_step)
        return replace(window, ended_by="peer", end_ns=first.end_ns, end_step=end_step)
    return window


def _worthy(process: Process) -> set[int]:
    def is_worthy(window: Window) -> bool:
        is_whole = window.ended_by != "interrupted"
        is_long = window.end_ns - window.start_ns >= _LONG_ENOUGH_NS
        return window.events >= FEWEST_EVENTS and (is_whole or is_long)

    return {it.number for it in process.windows if it.reason == "later" and is_worthy(it)}


def _with_steps(process: Process) -> set[int]:
    return {it.number for it in process.windows if it.end_step > it.first_step}


def _not_empty(process: Process) -> list[Window]:
    """Even an empty trace counts as a few events, so a small window has to be read."""

    def has_operators(window: Window) -> bool:
        files = (process.folder / window.folder).glob("*")
        kinds = read_window(files, process.pid).spans["kind"]
        return Kind.OPERATOR.label in kinds

    return [
        it
        for it in process.windows
        if it.reason == "start" or it.events >= FEWEST_EVENTS or has_operators(it)
    ]


def _events(windows: Sequence[Window]) -> int:
    return sum(window.events for window in windows)


def covered(chosen: Chosen, started_ns: int) -> list[dict[str, Any]]:
    """The windows of the busiest process, with times from the start of the run."""
    return [
        {
            "start_ns": window.start_ns - started_ns,
            "end_ns": window.end_ns - started_ns,
            "first_step": window.first_step,
            "end_step": window.end_step,
        }
        for window in max(chosen.values(), key=_events, default=[])
    ]


def coverage_notes(
    processes: Sequence[Process], chosen: Chosen, facts: dict[str, Any]
) -> Iterator[Note]:
    """Whatever keeps the operators' figures from being those of the whole run."""
    if not processes:
        message = "No Python 3.11 or later recorded anything. One run with -E, -I or -S cannot."
        yield Note("nothing-recorded", message)
        return
    programs = [it for it in processes if not it.is_worker]
    if cut := [it for it in programs if not it.has_ended]:
        yield Note("cut-short", _cut_short(cut, len(programs)))
    started_ns = facts["started_ns"]
    length = _seconds(max(it.last_seen_ns for it in processes) - started_ns)
    # A launcher that only waits has missed nothing, however long it has run.
    busy = [it for it in chosen.values() if _events(it) >= FEWEST_EVENTS] or chosen.values()
    if partial := [windows for windows in busy if not is_whole(windows)]:
        yield Note("window", _covers(max(partial, key=_events), started_ns, length))
    elif facts.get("chooses_window") and not any(chosen.values()) and not cut:
        steps = counted(max((it.steps for it in processes), default=0), "step")
        yield Note(
            "window",
            f"The window that was asked for caught nothing: the run lasted {length}, and took "
            f"{steps}. A step ends at `truelap.step()`, or else at an optimiser's.",
        )


def is_whole(windows: Sequence[Window]) -> bool:
    """Whether they reach from a process's start to its end."""
    return all(it.reason == "start" and it.ended_by == "interrupted" for it in windows)


def _cut_short(cut: list[Process], programs: int) -> str:
    names = [f"process {it.pid}" if it.rank is None else f"rank {it.rank}" for it in cut]
    who = f" in {_listed(names)}" if len(cut) < programs else ""
    return (
        f"The run was cut short{who}, or is still going. Its last second of laps and fallbacks "
        "is missing, and so are the operators of any window that was open."
    )


def _covers(windows: list[Window], started_ns: int, length: str) -> str:
    stretches = []
    for window in windows:
        start, end = (_seconds(ns - started_ns) for ns in (window.start_ns, window.end_ns))
        has_steps = window.end_step > window.first_step
        steps = f" (steps {window.first_step}:{window.end_step})" * has_steps
        stretches.append(f"{start} to {end}{steps}")
    message = f"Operators cover {_listed(stretches)} of a run of {length}"
    message += _WHERE[windows[0].reason]
    if any(window.ended_by == "events" for window in windows):
        message += " The window closed early, because it was full."
    advice = " --steps, --delay and --duration choose a window." * (windows[0].reason != "asked")
    return f"{message} {_WHOLE_RUN}{advice}"


def _seconds(ns: int) -> str:
    """The unit of `--delay` and `--duration`."""
    return f"{ns / 1e9:,.1f} s"


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + f" and {more:,} more" * (more > 0)
