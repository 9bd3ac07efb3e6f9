"""Where a run keeps its laps."""

LAP_TABLE = "laps"
"""The recording's table of totals. Each row is a `path`, and a tally of some of its calls."""

LAP_SPANS = "laps.jsonl"
"""A window's laps and steps.

Each line has `spans`: lists of a kind, a name, a thread's id, and a start and an end in Unix
nanoseconds.
"""
