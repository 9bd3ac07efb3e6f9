"""Results for other programs: JSON and CSV."""

import csv
import io
import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from truelap.render.document import visible

_STARTS_A_FORMULA = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")
"""Some spreadsheets take the full-width forms too."""


def as_json(data: Mapping[str, Any]) -> str:
    """Return JSON in ASCII only, so that it survives any terminal and any encoding."""
    return json.dumps(data, indent=2, allow_nan=False) + "\n"


def as_csv(table: pl.DataFrame) -> str:
    """Return a header and every row. Text that a spreadsheet would run gets an apostrophe first."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(map(_cell, table.columns))
    writer.writerows(map(_cell, row) for row in table.iter_rows())
    return out.getvalue()


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        value = json.dumps(value, ensure_ascii=False)
    if not isinstance(value, str):
        return value
    text = visible(value)
    return f"'{text}" if text.lstrip().startswith(_STARTS_A_FORMULA) else text
