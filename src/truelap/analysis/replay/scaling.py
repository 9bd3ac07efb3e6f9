"""Works out what a name given to `--scale` stands for, and scales it.

Any name that a report shows will do: in full or shortened, a glob, or a bracketed row.
"""

import re
from collections.abc import Collection, Mapping
from difflib import get_close_matches
from fnmatch import fnmatchcase

import numpy as np
import polars as pl

from truelap.analysis.core.activity import on_threads, track_times
from truelap.analysis.core.analysis import Analysis
from truelap.analysis.core.classes import CLASSES, operator_classes
from truelap.analysis.core.samples import IMPORTING
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.graph import GRAPH, Alteration
from truelap.analysis.tables.devices import LABEL_WIDTH, NARROW_LABEL_WIDTH, WORK_CLASSES, labels_of
from truelap.analysis.tables.functions import SAMPLES
from truelap.analysis.tables.operators import (
    OPS,
    WAITING_FOR_BACKWARD,
    in_words,
    row_names,
    without_step_number,
)
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask, Nest
from truelap.base.names import kernel_labels, short_name
from truelap.base.plain_words import AUTOGRAD_ENGINE, plain_words
from truelap.errors import TruelapError
from truelap.model.kinds import SCOPES, Kind

_UNCUT = 1000
_SUGGESTIONS = 5

Aliases = Mapping[str, Collection[str]]
"""For each recorded name, all the names by which it goes."""


def scaled(analysis: Analysis, pattern: str, share: float) -> Alteration:
    """Scale the device work that a name stands for or, if it has none, its time on the host."""
    timeline, lanes = analysis.attribution.timeline, analysis[GRAPH].lanes
    on_host, on_device = timeline.rows(Kind.OPERATOR, *SCOPES), timeline.work[lanes.work]
    rows, aliases = _row_aliases(analysis), _aliases(analysis, on_host)
    names = _matching(pattern, aliases)
    if pattern not in aliases and (chosen_rows := _called(pattern, rows)):
        return _scaled_rows(analysis, chosen_rows, share)

    spans = on_host[_is_in(timeline.column("name", on_host), names)]
    chosen = _is_in(timeline.column("name", on_device), names)
    chosen |= _in_named_scope(timeline.column("scope", on_device), pattern)
    if pattern in CLASSES:
        chosen |= analysis[WORK_CLASSES][lanes.work] == CLASSES.index(pattern)
    launched = lanes.in_launch_order
    around = Nest(timeline.start, timeline.end, spans)
    chosen[launched] |= (
        timeline.innermost_or_on_main(around, timeline.start[lanes.call[launched]]) != NONE
    )
    if chosen.any():
        return Alteration(work=np.where(chosen, share, 1.0))
    if pattern in CLASSES:
        operators = timeline.rows(Kind.OPERATOR)
        alike = operator_classes(timeline.column("name", operators)) == CLASSES.index(pattern)
        spans = np.union1d(spans, operators[alike])
    if len(spans):
        return Alteration([(_host_time(timeline, spans), share)])
    if chosen_rows := _matching(pattern, rows):
        return _scaled_rows(analysis, chosen_rows, share)
    raise TruelapError(_no_match(pattern, aliases))


def _in_named_scope(scopes: pl.Series, pattern: str) -> Mask:
    """Return which work is in a `jax.named_scope`, given by its path, or in one inside it."""
    paths = scopes.unique().drop_nulls().cast(pl.String)
    inside = [it for it in paths if it == pattern or fnmatchcase(f"{it}/", f"{pattern}/*")]
    return _is_in(scopes.fill_null(""), inside)


def _aliases(analysis: Analysis, on_host: Ints) -> Aliases:
    """Return the names of the operators, scopes and kernels, with their short forms."""
    host_names = analysis.attribution.timeline.column("name", on_host).unique().cast(pl.String)
    labels = [labels_of(analysis, it) for it in (_UNCUT, LABEL_WIDTH, NARROW_LABEL_WIDTH)]
    aliases = {name: {name, without_step_number(name)} for name in (*host_names, *labels[0])}
    for name, known_as in aliases.items():
        known_as.update([plain_words(it) for it in known_as], [name.removeprefix(AUTOGRAD_ENGINE)])
        known_as.update(kernel_labels([name], _UNCUT), (it[name] for it in labels if name in it))
    return aliases


def _row_aliases(analysis: Analysis) -> Aliases:
    """Return the bracketed rows of the table of operators, with the words that reports use."""
    name = pl.col("name")
    rows = analysis[OPS].filter(name.str.starts_with("["), name != WAITING_FOR_BACKWARD)
    pairs = rows.select(name, words=in_words(analysis, name)).rows()
    return {row: (row, plain_words(row), words, words[1:-1]) for row, words in pairs}


def _called(name: str, aliases: Aliases) -> list[str]:
    return [recorded for recorded, known_as in aliases.items() if name in known_as]


def _matching(pattern: str, aliases: Aliases) -> list[str]:
    """Return the recorded names that a pattern means. It is a glob only if it is no exact name."""
    if pattern in aliases:
        return [pattern]
    shortened = re.compile(".*".join(map(re.escape, pattern.split("…"))))
    return _called(pattern, aliases) or [
        recorded
        for recorded, known_as in aliases.items()
        if any(
            shortened.fullmatch(it) if "…" in pattern else fnmatchcase(it, pattern)
            for it in known_as
        )
    ]


def _scaled_rows(analysis: Analysis, rows: list[str], share: float) -> Alteration:
    """Scale the work that some bracketed rows launched or, if there is none, their own time."""
    attribution = analysis.attribution
    timeline, slices = attribution.timeline, attribution.slices
    chosen = _is_in(row_names(timeline, attribution.launcher[analysis[GRAPH].lanes.work]), rows)
    if chosen.any():
        return Alteration(work=np.where(chosen, share, 1.0))
    owned = np.flatnonzero(slices.owner != NONE)
    owned = owned[_is_in(row_names(timeline, slices.owner[owned]), rows)]
    times = IntervalSet.of(slices.edges[owned], slices.edges[owned + 1])
    return Alteration([(times - on_threads(timeline, analysis[SAMPLES].times(IMPORTING)), share)])


def _host_time(timeline: Timeline, spans: Ints) -> IntervalSet:
    """Return the spans' time, with that of the autograd threads which work for them."""
    times = track_times(timeline, spans)
    for track in np.flatnonzero(timeline.has_role("backward") & (timeline.main_of != NONE)):
        own = spans[timeline.track[spans] == timeline.main_of[track]]
        first, last = (extent[track] for extent in timeline.host_extents)
        start, end = (
            timeline.on_track(it, np.full(len(own), track)) for it in timeline.times_in_part(own)
        )
        times |= IntervalSet.of(start.clip(first, last), end.clip(first, last))
    return times


def _no_match(pattern: str, aliases: Aliases) -> str:
    shortest = (min(sorted(known_as), key=len) for known_as in aliases.values())
    names = sorted({*shortest, *CLASSES} - {pattern})
    word = pattern.strip("*").lower()
    near = sorted((name for name in names if word in name.lower()), key=len)
    near += get_close_matches(pattern, names, cutoff=0.5)
    listed = ", ".join(short_name(name, 60) for name in list(dict.fromkeys(near))[:_SUGGESTIONS])
    hint = f"the nearest are {listed}" if near else "`truelap report --top 0` lists them"
    return f"no operator, kernel, class or scope here matches {pattern!r}; {hint}"


def _is_in(column: pl.Series, names: list[str]) -> Mask:
    return column.is_in(names).to_numpy().copy()
