"""The answer, in a sentence or three."""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from truelap.analysis.tables.operators import OUTSIDE_OPERATORS, WAITING_FOR_BACKWARD, ranked
from truelap.analysis.tables.waits import WAITS_ROW, waiter
from truelap.base.names import short_name
from truelap.base.units import duration, share


def total_ns(ops: pl.DataFrame) -> int:
    """The time of which shares are given. The main thread's wait for backward would repeat it."""
    return int(ops.filter(pl.col("name") != WAITING_FOR_BACKWARD)["true_ns"].sum())


def headline(ops: pl.DataFrame, waits: pl.DataFrame, busiest: float) -> str:
    """`busiest` is the largest share of the wall time for which any device was busy."""
    sentences = [*_leader(ops, waits), *_hidden_wait(ops, waits)]
    if busiest > 0.5:
        lead = ranked(ops, "device_ns").row(0, named=True)
        sentences.append(
            f"The device was busy {share(busiest, 1)} of the time, led by the work of "
            f"{short_name(lead['name'])} ({duration(lead['device_ns'])})."
        )
    return " ".join(sentences)


def _leader(ops: pl.DataFrame, waits: pl.DataFrame) -> Iterator[str]:
    real = ops.filter(~pl.col("name").is_in([OUTSIDE_OPERATORS, WAITING_FOR_BACKWARD]))
    if real.is_empty():
        return
    lead, total = real.row(0, named=True), total_ns(ops)
    name, true_ns = lead["name"], lead["true_ns"]
    sentence = (
        f"{short_name(name)} took the most true time: {duration(true_ns)}, "
        f"{share(true_ns, total)} of {duration(total)}"
    )
    unexplained = int(waits.filter(WAITS_ROW.eq(name))["unexplained_ns"].sum())
    if 2 * unexplained > true_ns:
        sentence += f", but {duration(unexplained)} of that is an unexplained wait"
    yield sentence + "."


def _hidden_wait(ops: pl.DataFrame, waits: pl.DataFrame) -> Iterator[str]:
    """Clear the operator that a plain timer would blame most."""
    waited = waits.filter(pl.col("stack").list.len() > 0, pl.col("waited_ns") > 0)
    if waited.is_empty():
        return
    by_operator = waited.group_by(name=pl.col("stack").list.last()).agg(pl.col("waited_ns").sum())
    inner = ranked(by_operator, "waited_ns")["name"][0]
    sites = waited.filter(pl.col("stack").list.last() == inner).to_dicts()
    ns = sum(site["waited_ns"] for site in sites)
    if 20 * ns < total_ns(ops):
        return
    host_ns = dict(ops.select("name", "host_ns").iter_rows())
    # Name the call that the program made, where the wait is most of that one's time too.
    outer = {waiter(site) for site in sites}
    name = outer.pop() if len(outer) == 1 else inner
    name = name if 10 * ns >= 9 * host_ns[name] else inner
    causes: Counter[str] = Counter()
    for site in sites:
        causes.update({cause["op"]: cause["ns"] for cause in site["on"]})
    [(cause, cause_ns)] = causes.most_common(1)
    nearly_all = 100 * cause_ns >= 99 * ns
    for_whom = "all" if cause_ns == ns else "nearly all" if nearly_all else duration(cause_ns)
    yield (
        f"{short_name(name)} shows {duration(host_ns[name])} on the host, but {duration(ns)} of "
        f"that was waiting, {for_whom} of it for {short_name(cause)}."
    )
