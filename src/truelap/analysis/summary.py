"""The words around a profile's tables: the summary that opens it, and the notes that end it."""

from collections import Counter
from collections.abc import Iterator
from itertools import starmap

import polars as pl

from truelap.analysis.catalogue import VIEWS
from truelap.analysis.core.analysis import Analysis, Table, largest_first
from truelap.analysis.ranks.communication import COLLECTIVE_NOTES
from truelap.analysis.tables.caveats import CAVEATS
from truelap.analysis.tables.devices import DEVICES
from truelap.analysis.tables.fallbacks import FALLBACKS, fallback_headline
from truelap.analysis.tables.onnx import has_sessions, latency_headline
from truelap.analysis.tables.operators import OPS, TOTAL_NS, UNOWNED_ROWS
from truelap.analysis.tables.scopes import LINE_NOT_RECORDED
from truelap.analysis.tables.waits import WAITS, WAITS_ROW, waiter
from truelap.analysis.view import View
from truelap.base.names import short_name
from truelap.base.units import duration, share
from truelap.model.notes import Note

_SHAPES = "Record with `truelap run --shapes`, or `record_shapes=True` in torch.profiler."
_STACKS = "Record with `truelap run --lines`, or `with_stack=True` in torch.profiler."


def _summary(analysis: Analysis) -> str:
    ops, waits, total = analysis[OPS], analysis[WAITS], analysis[TOTAL_NS]
    sentences = [
        latency_headline(analysis.outline),
        *_leader(ops, waits, total),
        *_hidden_wait(ops, waits, total),
        *_busy_device(ops, analysis[DEVICES]),
        fallback_headline(analysis[FALLBACKS]),
    ]
    nothing = "No operator was recorded, and no accelerator was called."
    return " ".join(filter(None, sentences)) or nothing


def _busy_device(ops: pl.DataFrame, devices: pl.DataFrame) -> Iterator[str]:
    times = devices.select("busy_ns", "idle_ns").iter_rows()
    busiest = max((busy / (busy + idle) for busy, idle in times if busy), default=0.0)
    if busiest > 0.5:
        lead = largest_first(ops, "device_ns").row(0, named=True)
        yield (
            f"The device was busy {share(busiest, 1)} of the time, led by the work of "
            f"{short_name(lead['name'])} ({duration(lead['device_ns'])})."
        )


def _leader(ops: pl.DataFrame, waits: pl.DataFrame, total: int) -> Iterator[str]:
    real = ops.filter(~pl.col("name").is_in(UNOWNED_ROWS))
    if real.is_empty():
        return
    lead = real.row(0, named=True)
    name, true_ns = lead["name"], lead["true_ns"]
    sentence = (
        f"{short_name(name)} took the most true time: {duration(true_ns)}, "
        f"{share(true_ns, total)} of {duration(total)}"
    )
    unexplained = int(waits.filter(WAITS_ROW.eq(name))["unexplained_ns"].sum())
    if 2 * unexplained > true_ns:
        sentence += f", but {duration(unexplained)} of that is an unexplained wait"
    yield sentence + "."


def _hidden_wait(ops: pl.DataFrame, waits: pl.DataFrame, total: int) -> Iterator[str]:
    """Yield a sentence that clears the operator which a plain timer would blame most."""
    waited = waits.filter(pl.col("stack").list.len() > 0, pl.col("waited_ns") > 0)
    if waited.is_empty():
        return
    by_operator = waited.group_by(name=pl.col("stack").list.last()).agg(pl.col("waited_ns").sum())
    inner = largest_first(by_operator, "waited_ns")["name"][0]
    sites = waited.filter(pl.col("stack").list.last() == inner).to_dicts()
    ns = sum(site["waited_ns"] for site in sites)
    if 20 * ns < total:
        return
    host_ns = dict(ops.select("name", "host_ns").iter_rows())
    # Name the call that the program made, where the wait is most of that one's time too.
    outer = {waiter(site) for site in sites}
    name = outer.pop() if len(outer) == 1 else inner
    name = name if 10 * ns >= 9 * host_ns[name] else inner
    causes: Counter[str] = Counter()
    for site in sites:
        causes.update({cause["op"]: cause["ns"] for cause in site["on"]})
    [(cause, cause_ns)] = causes.most_common(1)
    nearly_all = 100 * cause_ns >= 99 * ns
    for_whom = "all" if cause_ns == ns else "nearly all" if nearly_all else duration(cause_ns)
    yield (
        f"{short_name(name)} shows {duration(host_ns[name])} on the host, but {duration(ns)} of "
        f"that was waiting, {for_whom} of it for {short_name(cause)}."
    )


def view_hints(analysis: Analysis, view: View) -> Iterator[Note]:
    """Yield a note on what to record, if the recording lacks what the view needs."""
    rows = analysis[VIEWS[view.by]]
    if rows.is_empty():
        return
    if view.by == "shape" and rows["shape"].null_count() == rows.height:
        yield Note("no-shapes", f"This profile has no input shapes. {_SHAPES}")
    elif view.by == "module" and rows["name"].str.starts_with("[").all():
        yield Note("no-modules", f"This profile has no modules. {_STACKS}")
    elif view.by == "line":
        unplaced = int(rows.filter(name=LINE_NOT_RECORDED)["true_ns"].sum())
        if 10 * unplaced > analysis[TOTAL_NS]:
            yield Note("no-lines", f"Lines are missing, for want of stacks. {_STACKS}")


def hints(analysis: Analysis, view: View) -> Iterator[Note]:
    """Yield the view's hints and, for people, how to find the line of the leading wait."""
    yield from view_hints(analysis, view)
    if has_sessions(analysis):
        return  # ONNX Runtime waits inside its own code.
    if view.by == "op" and analysis[WAITS].height and analysis[WAITS]["source"][0] is None:
        yield Note("no-lines", f"The waits have no lines, for want of stacks. {_STACKS}")


def _notes(analysis: Analysis) -> tuple[Note, ...]:
    rows = analysis[CAVEATS].rows()
    if analysis.is_merged:
        rows += analysis[COLLECTIVE_NOTES].rows()
    return (*analysis.outline.notes, *starmap(Note, rows))


SUMMARY = Table("summary", _summary)
NOTES = Table("notes", _notes)
"""The recording's notes, and then those of the analysis."""
