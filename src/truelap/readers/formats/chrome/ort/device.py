"""Device work: the node that queued it, its place on the host's clock, and who waited for it."""

import polars as pl

from truelap.base.units import duration
from truelap.model.kinds import Kind
from truelap.model.notes import Note
from truelap.model.onnx.sessions import asynchronous, enqueue_only
from truelap.model.recording import KIND
from truelap.readers.formats.chrome.ort.table import IS_NODE, IS_RUN, IS_WORK

_SKEW_NS = 5_000
_NAME = pl.col("name").cast(pl.String)


def providers(table: pl.DataFrame) -> list[str]:
    """The asynchronous providers that ran a node."""
    return asynchronous(table.filter(IS_NODE)["provider"].drop_nulls().unique(maintain_order=True))


def tie_to_nodes(table: pl.DataFrame) -> tuple[pl.DataFrame, list[Note]]:
    """Add `launch`, the row of the node behind each piece of work, and give it that node's run."""
    work = table.filter(IS_WORK)
    if work.is_empty():
        notes = [enqueue_only(provider) for provider in providers(table)]
        return table.with_columns(launch=pl.lit(None, pl.Int64)), notes
    nodes = table.filter(IS_NODE, pl.col("provider").is_in(providers(table)))
    launches = pl.concat(
        [
            _by_place(work.filter(category="Kernel"), nodes),
            _by_name(work.filter(category="Api"), nodes),
        ]
    ).join(
        nodes.select(launch="row", queued="start_ns", its_run="run", its_node="node"), on="launch"
    )
    table = table.join(launches, on="row", how="left", maintain_order="left")
    early = max(table.select((pl.col("queued") - pl.col("start_ns")).max()).item() or 0, 0)
    table = table.with_columns(
        pl.col("start_ns", "end_ns") + IS_WORK * early,
        run=pl.when(pl.col("launch").is_null()).then("run").otherwise("its_run"),
        node=pl.coalesce("node", "its_node"),
    )
    moved = Note(
        "device-clock",
        f"The device's events have a clock of their own. They were moved {duration(early)} "
        "later, the least by which none starts before its node.",
    )
    return table.drop("queued", "its_run", "its_node"), [moved] * (early > _SKEW_NS)


def host_calls(table: pl.DataFrame) -> pl.DataFrame:
    """Spans for where the host meets the device, which the runtime records no call for."""
    on_device = pl.col("provider").is_in(providers(table))
    extents = (
        table.filter(IS_NODE)
        .group_by("run")
        .agg(first=pl.col("start_ns").min(), last=pl.col("end_ns").max(), used=on_device.any())
    )
    runs = table.filter(IS_RUN).join(extents.filter("used"), on="run", maintain_order="left")
    copies = table.filter(IS_NODE, on_device, op_name="MemcpyToHost")
    calls = [
        (runs, "start_ns", "first", Kind.RUNTIME, "copy inputs"),
        (runs, "last", "end_ns", Kind.SYNC, "wait for outputs"),
        (copies, "start_ns", "end_ns", Kind.SYNC, "copy to host"),
    ]
    return pl.concat(
        rows.select(
            "thread",
            start_ns=start,
            end_ns=end,
            kind=pl.lit(kind.label, KIND),
            name=pl.lit(name, pl.Categorical),
        ).filter(pl.col("end_ns") > pl.col("start_ns"))
        for rows, start, end, kind, name in calls
    )


def _by_place(work: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """CUDA's and ROCm's kernels follow their node in the file, and repeat its type."""
    before = nodes.select("row", op=pl.col("op_name").cast(pl.String), launch="row")
    return (
        work.select("row", op=pl.col("op_name").cast(pl.String))
        .join_asof(before, on="row", by="op", check_sortedness=False)
        .select("row", "launch")
    )


def _by_name(work: pl.DataFrame, nodes: pl.DataFrame) -> pl.DataFrame:
    """WebGPU's are named `node&type&program`, and come in the order of the node's calls."""
    named = work.select(
        "row", _NAME.str.extract_groups(r"^(?<key>.*)&(?<op>[^&]*)&[^&]*$").struct.unnest()
    )
    own = _NAME.str.strip_suffix("_kernel_time")
    calls = nodes.sort("start_ns", maintain_order=True).select(
        launch="row",
        # The host makes up a name for a node that has none, and the device does not.
        key=pl.when(own.is_in(named["key"].drop_nulls().implode())).then(own).otherwise(pl.lit("")),
        op=pl.col("op_name").cast(pl.String),
    )
    node, place = ("key", "op"), pl.int_range(pl.len())
    counts = calls.group_by(node).agg(calls=pl.len().cast(pl.Int64))
    # A call may run several programs. They come in one burst, unless no other node runs any.
    burst = pl.col("burst").rank("dense").cast(pl.Int64) - 1
    spread = place * pl.col("calls") // pl.len()
    call = pl.when(burst.max() + 1 == pl.col("calls")).then(burst).otherwise(spread)
    return (
        named.with_columns(burst=pl.struct(node).rle_id())
        .join(counts, on=node, maintain_order="left")
        .with_columns(call=call.over(node))
        .join(calls.with_columns(call=place.over(node)), on=[*node, "call"])
        .select("row", "launch")
    )
