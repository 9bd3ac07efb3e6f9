"""Match XLA's device work with the call that launched it, by name and by order."""

import re
from bisect import bisect_right
from collections import defaultdict

import numpy as np
import polars as pl

from truelap.model.kinds import OWN_WAIT
from truelap.model.recording import KIND
from truelap.readers.formats.chrome.jax.host import UNKNOWN_FUNCTION


def linked(host: pl.DataFrame, work: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Both tables with their `link` columns filled, less the columns that served to fill them."""
    host = host.with_columns(link=pl.int_range(pl.len()))
    launches = host.drop_nulls("function").sort("start_ns")
    queues: dict[str | None, _Queue] = defaultdict(_Queue)
    modules = {_letters(module) for module in work["module"].drop_nulls().unique()}
    for function, start, link in launches.select("function", "start_ns", "link").iter_rows():
        key = _letters(function)
        queues[key if key in modules else None].add(start, link)

    # Work of one run, on however many devices, came from one launch.
    alone = pl.when(pl.col("run").is_null()).then(pl.int_range(pl.len()))
    work = work.with_columns(group=pl.struct("module", "run", alone=alone).rank("dense"))
    groups = work.group_by("group").agg(
        pl.col("module", "run").first(), pl.col("sent").min(), pl.col("start_ns").min()
    )
    operators = _Queue()
    calls = host.filter(kind="operator").sort("start_ns")
    for start, link in calls.select("start_ns", "link").iter_rows():
        operators.add(start, link)
    links = {}
    for group, module, run, sent, start in groups.sort("start_ns", "group").iter_rows():
        if module is None:
            links[group] = None if sent is None else operators.latest(sent)
            continue
        queue = queues.get(_letters(module)) or queues[None]
        if sent is None and run is not None:
            links[group] = queue.oldest_unused(start)
        else:
            links[group] = queue.latest(start if sent is None else sent)
    work = work.with_columns(link=pl.Series([links[it] for it in work["group"]], dtype=pl.Int64))
    host = host.with_columns(
        link=pl.when(pl.col("link").is_in(work["link"].implode())).then("link")
    )
    host = _name_bare_launches(host, work)
    return _trim_our_waits(host, work).drop("function"), work.drop("group", "module", "run", "sent")


class _Queue:
    """The launches of one function, oldest first."""

    def __init__(self) -> None:
        self._starts: list[int] = []
        self._links: list[int] = []
        self._used = 0

    def add(self, start: int, link: int) -> None:
        self._starts.append(start)
        self._links.append(link)

    def latest(self, time: int) -> int | None:
        begun = bisect_right(self._starts, time)
        return self._links[begun - 1] if begun else None

    def oldest_unused(self, time: int) -> int | None:
        if self._used >= bisect_right(self._starts, time):
            return None
        self._used += 1
        return self._links[self._used - 1]


def _letters(name: str) -> str:
    """What survives of a function's name in its module's: `<lambda>` gives `jit__lambda`."""
    return re.sub(r"^(jit|pmap)_|[\W_]", "", name, flags=re.ASCII)


def _name_bare_launches(host: pl.DataFrame, work: pl.DataFrame) -> pl.DataFrame:
    """A call that began before the trace leaves only its launch, which then stands for it."""
    modules = work.drop_nulls(["link", "module"]).unique("link").select("link", "module")
    bare = (pl.col("function") == UNKNOWN_FUNCTION) & pl.col("module").is_not_null()
    function = pl.col("module").str.strip_prefix("jit_").cast(pl.Categorical)
    return (
        host.join(modules, on="link", how="left", maintain_order="left")
        .with_columns(
            name=pl.when(bare).then(function).otherwise("name"),
            kind=pl.when(bare).then(pl.lit("operator", KIND)).otherwise("kind"),
        )
        .drop("module")
    )


def _trim_our_waits(host: pl.DataFrame, work: pl.DataFrame) -> pl.DataFrame:
    """End truelap's own waits with the program's work. The rest went on its sentinel."""
    ends = np.append(np.iinfo(np.int64).min, np.sort(work["end_ns"].to_numpy()))
    last_work = pl.Series(ends[np.searchsorted(ends, host["end_ns"].to_numpy(), side="right") - 1])
    ours = pl.col("name") == OWN_WAIT
    trimmed = host.with_columns(end_ns=pl.when(ours).then(last_work).otherwise("end_ns"))
    return trimmed.filter(~ours | (pl.col("end_ns") > pl.col("start_ns")))
