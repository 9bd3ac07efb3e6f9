"""Format ratios and relative errors for people to read."""

from collections.abc import Mapping
from typing import Any


def times(ratio: float) -> str:
    """Format a ratio so that a few tenths of a percent show: "1.052", "0.0412", "31.4"."""
    if ratio >= 99.95:
        return f"{ratio:,.0f}"
    return f"{ratio:.3f}" if 0.1 <= ratio < 2 else f"{ratio:#.3g}"


def interval(row: Mapping[str, Any]) -> str:
    """Format the interval of a row's ratio for a table: "0.981-1.020"."""
    if row["ratio_low"] is None:
        return "-"
    return f"{times(row['ratio_low'])}-{times(row['ratio_high'])}"


def change(ratio: float) -> str:
    """Put a ratio in words: "5.2% slower", "3.10 times as fast"."""
    if ratio > 2:
        return f"{times(ratio)} times as slow"
    if ratio >= 1:
        return f"{ratio - 1:.1%} slower"
    return f"{1 / ratio:.2f} times as fast" if ratio > 0.5 else f"{times(1 / ratio)} times as fast"


def percent(fraction: float) -> str:
    """Format a setting with the digits that it was given: "2%", "0.5%"."""
    return f"{100 * fraction:g}%"


def error(rel_error: float) -> str:
    """Format a relative error: "0", "3.1e-07", "8.2%"."""
    if 0.001 <= rel_error < 10:
        return f"{rel_error:.1%}"
    return f"{rel_error:.1e}" if rel_error else "0"
