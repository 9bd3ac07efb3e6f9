"""Notes on what a recording leaves true time unable to say."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.attribution import Books
from truelap.analysis.tables.waits import waiter
from truelap.base.intervals import NONE
from truelap.base.units import counted, duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note

_WORTH_A_NOTE_NS = 1_000_000


def caveats(books: Books, waits: pl.DataFrame) -> Iterator[Note]:
    """What is missing from the recording, and what follows from that."""
    timeline = books.timeline
    launches = len(timeline.rows(Kind.LAUNCH))
    if launches and not len(timeline.work):
        yield Note(
            "no-device-work",
            f"The trace has {counted(launches, 'launch', 'launches')} but no device work, so no "
            "wait can be explained. The profiler may have had no access to the device.",
        )
    if other := len(timeline.rows(Kind.OTHER_WORK)):
        yield Note(
            "other-work",
            f"Counted {counted(other, 'device event')} of a category whose times may not be those "
            "of running work. They add to device time, but not to busy time or to any wait.",
        )
    if orphans := int(np.sum(timeline.launch == NONE)):
        yield Note(
            "launch-not-recorded",
            f"No launch was recorded for {counted(orphans, 'piece')} of device work: "
            "see the row [launch not recorded].",
        )
    unexplained = int(waits["unexplained_ns"].sum())
    if unexplained >= _WORTH_A_NOTE_NS and 20 * unexplained >= books.ledger.self_ns.sum():
        worst = waits.sort("unexplained_ns", descending=True, maintain_order=True).row(
            0, named=True
        )
        yield Note(
            "unexplained",
            f"No recorded work explains {duration(unexplained)} of blocking calls, "
            f"{duration(worst['unexplained_ns'])} of it in {waiter(worst)}. That time stays with "
            "the caller. The work may predate the trace or belong to another process.",
        )
