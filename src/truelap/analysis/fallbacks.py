"""What was accelerated, and what fell back."""

import polars as pl

from truelap.model.recording import Recording


def fallback_table(recording: Recording) -> pl.DataFrame:
    """One row for each function of each system."""
    figures = ("accelerated_calls", "accelerated_ns", "fallback_calls", "fallback_ns")
    return pl.DataFrame(schema={"system": str, "name": str, **dict.fromkeys(figures, int)})


def fallback_line_table(recording: Recording) -> pl.DataFrame:
    """One row for each line of the user's program."""
    return pl.DataFrame()


def fallback_headline(fallbacks: pl.DataFrame) -> str:
    """What fell back, in a sentence, or nothing if no accelerator was seen."""
    return ""
