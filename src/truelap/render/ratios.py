"""Ratios and errors as people read them."""

from collections.abc import Mapping
from typing import Any


def times(ratio: float) -> str:
    """Enough digits to show a change of a few tenths of a percent: "1.052", "0.0412", "31.4"."""
    if ratio >= 99.95:
        return f"{ratio:,.0f}"
    return f"{ratio:.3f}" if 0.1 <= ratio < 2 else f"{ratio:#.3g}"


def interval(row: Mapping[str, Any]) -> str:
    """A row's interval, for a table."""
    if row["ratio_low"] is None:
        return "-"
    return f"{times(row['ratio_low'])}-{times(row['ratio_high'])}"


def change(ratio: float) -> str:
    """A ratio in words: "5.2% slower", "3.10 times as fast"."""
    if ratio > 2:
        return f"{times(ratio)} times as slow"
    if ratio >= 1:
        return f"{ratio - 1:.1%} slower"
    return f"{1 / ratio:.2f} times as fast" if ratio > 0.5 else f"{times(1 / ratio)} times as fast"


def percent(fraction: float) -> str:
    """A setting as it was given: "2%", "0.5%"."""
    return f"{100 * fraction:g}%"


def error(rel_error: float) -> str:
    """A relative error: "0", "3.1e-07", "8.2%"."""
    if 0.001 <= rel_error < 10:
        return f"{rel_error:.1%}"
    return f"{rel_error:.1e}" if rel_error else "0"
