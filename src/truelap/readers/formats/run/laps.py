"""A window's laps and steps, as spans."""

from pathlib import Path

import polars as pl

from truelap.errors import TruelapError
from truelap.model.recording import SPANS, TRACKS, Recording, in_order
from truelap.model.stored.run_folder import records

_FIELDS = {"kind": str, "name": str, "tid": pl.Int64, "start_ns": pl.Int64, "end_ns": pl.Int64}


def read_laps(path: Path, pid: int) -> Recording:
    """Read a `LAP_SPANS` file of one process."""
    try:
        lines = (pl.DataFrame(line["spans"], _FIELDS, orient="row") for line in records(path))
        spans = pl.concat([pl.DataFrame(schema=_FIELDS), *lines])
        spans = spans.with_columns(track=pl.col("tid").rank("dense") - 1, link=None, detail=None)
        tids, spans = spans["tid"].unique().sort(), spans.select(*SPANS).cast(SPANS)
    except (OSError, KeyError, TypeError, pl.exceptions.PolarsError) as error:
        raise TruelapError(f"{path}: is damaged") from error
    tracks = [(0, None, str(pid), str(tid), "helper", None, None) for tid in tids]
    return Recording(in_order(spans), pl.DataFrame(tracks, schema=TRACKS, orient="row"))
