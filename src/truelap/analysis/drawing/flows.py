"""Causes as pairs of spans: a launch and its work, and work and the wait that it caused."""

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.base.intervals import NONE


def launch_arrows(books: Books) -> pl.DataFrame:
    """From each recorded launch to each piece of its work, as rows of the spans table."""
    timeline = books.timeline
    launched = np.flatnonzero(timeline.launch != NONE)
    return pl.DataFrame({"tail": timeline.launch[launched], "head": timeline.work[launched]})


def wait_arrows(books: Books) -> pl.DataFrame:
    """From work to the call that waited for it, with the stretch that was charged to the work."""
    timeline, charges = books.timeline, books.charges
    start = timeline.on_the_clock(charges.start)
    return pl.DataFrame(
        {
            "tail": timeline.work[charges.work],
            "head": books.blocking.span[charges.call],
            "start_ns": start,
            "end_ns": start + (charges.end - charges.start),
        }
    )


def moved_calls(books: Books) -> pl.DataFrame:
    """The figures of each `span` that waited, or whose work was waited for."""
    ledger = books.ledger
    moved = np.flatnonzero((ledger.waited_ns | ledger.charged_ns)[: len(books.timeline)])
    return ledger.table(moved).with_columns(span=moved)
