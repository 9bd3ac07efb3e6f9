"""The notes that say how far recording slowed the program, and so distorted its figures."""

from collections.abc import Iterator, Sequence

import polars as pl

from truelap.base.units import duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.stored.run_folder import Window

_MIN_STEPS = 5
_SLOWER = 1.1
_MANY_OPERATORS = 10_000
_TINY_NS = 10_000
_EFFECT = "That overstates the host's time, and ranks operators with many calls too high."


def overhead_notes(
    spans: Sequence[pl.DataFrame], step_times: pl.DataFrame | None, windows: Sequence[Window]
) -> Iterator[Note]:
    """Yield a note if one process's steps ran slower in the windows than outside all windows.

    With no steps to compare, a note is due if its operators are so small that they must have.
    """
    if medians := _step_medians(step_times, windows):
        inside, outside = medians
        if inside >= _SLOWER * outside:
            yield Note(
                "overhead",
                f"Recorded steps ran {inside / outside:.1f}x slower than the others: "
                f"{duration(inside)} against {duration(outside)}. {_EFFECT}",
            )
        return
    starts = [each["start_ns"].filter(each["kind"] == Kind.OPERATOR.label) for each in spans]
    if sum(map(len, starts)) >= _MANY_OPERATORS:
        # Long pauses, such as the one after the set-up, say nothing of the operators' size.
        apart = pl.concat(starts).diff()[1:].abs().clip(0, 100 * _TINY_NS).to_numpy().mean()
        if apart < _TINY_NS:
            yield Note(
                "overhead",
                f"An operator began every {duration(apart)}, so recording them took much of the "
                f"time. {_EFFECT}",
            )


def _step_medians(runs: pl.DataFrame | None, windows: Sequence[Window]) -> tuple[int, int] | None:
    """Return the median step in the windows and outside all windows, if both have enough."""
    if runs is None:
        return None
    after = pl.col("first") + pl.col("steps")
    overlaps = ((after > it.first_step) & (pl.col("first") < it.end_step) for it in windows)
    inside = runs.filter("is_recorded", pl.any_horizontal(False, *overlaps))
    outside = runs.filter(is_recorded=False)
    if min(inside["steps"].sum(), outside["steps"].sum()) < _MIN_STEPS:
        return None
    return _median(inside), max(_median(outside), 1)


def _median(runs: pl.DataFrame) -> int:
    means = runs.select("steps", mean=pl.col("ns") // pl.col("steps")).sort("mean")
    return int(means.filter(2 * pl.col("steps").cum_sum() >= pl.sum("steps"))["mean"][0])
