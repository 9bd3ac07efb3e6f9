"""A window's laps, as spans."""

import json
from pathlib import Path

import numpy as np
import polars as pl

from truelap.errors import TruelapError
from truelap.model.kinds import Kind
from truelap.model.recording import SPANS, TRACKS, Recording, in_order, interned


def read_laps(path: Path, pid: int) -> Recording:
    """Read a `LAP_SPANS` file of one process."""
    try:
        header, _, body = path.read_bytes().partition(b"\n")
        keys, names = zip(*sorted(json.loads(header)), strict=True)
        key, tid, start, end = np.frombuffer(body, np.int64).reshape(-1, 4).T
    except (OSError, ValueError, TypeError) as error:
        raise TruelapError(f"{path}: is damaged or cut off") from error
    tids, track = np.unique(tid, return_inverse=True)
    spans = pl.DataFrame({"track": track, "start_ns": start, "end_ns": end}).with_columns(
        name=interned(names, np.searchsorted(keys, key)),
        kind=pl.lit(Kind.LAP.label),
        link=None,
        detail=None,
    )
    tracks = [(0, None, str(pid), str(each), "helper", None, None) for each in tids.tolist()]
    return Recording(
        spans=in_order(spans.select(*SPANS).cast(SPANS)),
        tracks=pl.DataFrame(tracks, schema=TRACKS, orient="row"),
    )
