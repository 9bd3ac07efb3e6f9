"""Laps, summed over threads and processes."""

from typing import Any

import polars as pl

from truelap.model.kinds import LAP_TABLE
from truelap.model.recording import Recording
from truelap.timing.summary import FIGURES, as_tree, by_name


def lap_table(recording: Recording) -> pl.DataFrame:
    """One row for each lap's name."""
    return pl.DataFrame(by_name(_tallies(recording)), schema={"name": str, **FIGURES})


def lap_tree(recording: Recording) -> list[dict[str, Any]]:
    """One row for each place in which a lap ran, each followed by those inside it."""
    return as_tree(_tallies(recording))


def _tallies(recording: Recording) -> list[dict[str, Any]]:
    table = recording.tables.get(LAP_TABLE)
    return [] if table is None else table.to_dicts()
