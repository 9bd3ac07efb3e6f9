"""Laps, summed over threads and processes."""

import polars as pl

from truelap.model.recording import Recording


def lap_table(recording: Recording) -> pl.DataFrame:
    """One row for each lap's name."""
    return pl.DataFrame(schema={"name": str, "calls": int, "time_ns": int, "waited_ns": int})
