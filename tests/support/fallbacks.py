"""Reading the fallback table, and building one from rows."""

import sys

import polars as pl

from truelap import Profile
from truelap.model.fallbacks import CALLS
from truelap.model.recording import Recording


def by_name(profile):
    data = profile if isinstance(profile, dict) else profile.to_dict()
    return {row["name"]: row for row in data["fallbacks"]}


def counts(profile):
    """Return each function's accelerated and fallback calls."""
    rows = by_name(profile).items()
    return {name: (row["accelerated_calls"], row["fallback_calls"]) for name, row in rows}


def total_ns(profile):
    keys = ("accelerated_ns", "fallback_ns", "not_covered_ns", "compile_ns")
    return sum(row[key] for row in by_name(profile).values() for key in keys)


def here(offset=0):
    """Return the caller's own `file:line`."""
    frame = sys._getframe(1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno + offset}"


def profile_of(*calls):
    table = pl.DataFrame([call.row() for call in calls], infer_schema_length=None)
    return Profile()._fill(Recording(tables={CALLS: table}))
