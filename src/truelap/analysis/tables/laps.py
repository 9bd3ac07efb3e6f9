"""The tables of a program's laps, summed over its threads and processes."""

from typing import Any

import polars as pl

from truelap.analysis.core.analysis import Analysis, Table
from truelap.model.kinds import LAP_TABLE
from truelap.timing.summary import FIGURES, as_tree, by_name


def _recorded(analysis: Analysis) -> list[dict[str, Any]]:
    return analysis.outline.tables.get(LAP_TABLE, pl.DataFrame()).to_dicts()


LAPS = Table(
    "laps",
    lambda analysis: pl.DataFrame(by_name(_recorded(analysis)), schema={"name": str, **FIGURES}),
    key="laps",
)
LAP_TREE = Table("lap_tree", lambda analysis: as_tree(_recorded(analysis)))
"""A row for each place in which a lap ran, followed by the laps inside it."""
