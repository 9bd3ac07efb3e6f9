"""Where a run keeps its laps."""

LAP_TABLE = "laps"
"""The recording's table of totals. Each row is a `path`, and a tally of some of its calls."""

LAP_SPANS = "laps.spans"
"""A window's file of spans.

Its first line is JSON: pairs of a key and a name. Then each span is four 64-bit integers:
its name's key, its thread's id, and its start and end in Unix nanoseconds.
"""
