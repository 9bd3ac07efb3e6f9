"""The parts of a report about devices and ranks."""

from truelap.analysis.core.analysis import Tables
from truelap.analysis.view import View
from truelap.base.units import counted, duration, share
from truelap.render.document import Document, Row, Table, more_rows, time_cell

_MOST_ROWS = 8
_WORK_NOUNS = {"kernel": ["kernel"], "memcpy": ["copy", "copies"], "memset": ["memset"]}
_RANK_COLUMNS = ("compute", "communication", "overlap", "idle")


def device_blocks(tables: Tables, view: View) -> Document:
    """Each device's busy and idle time, and the work of them all."""
    devices = tables.devices
    if devices.is_empty():
        return []
    shown = devices if view.top == 0 else devices.head(_MOST_ROWS)
    rows = []
    for rank, number, busy, idle, name in shown.iter_rows():
        label = f"rank {rank}, " * tables.several_ranks + f"device {number}"
        cells = [time_cell(busy), share(busy, busy + idle), time_cell(idle)]
        rows.append(Row(f"{label} ({name})" if name else label, cells))
    work = "; ".join(
        f"{counted(total['count'], *_WORK_NOUNS.get(kind, [f'{kind} event']))} "
        f"in {duration(total['ns'])}"
        for kind, total in tables.device_work.items()
        if total["count"]
    )
    footer = f"{more_rows(devices.height - shown.height, 'device')} {work}.".lstrip()
    return [Table("Devices", ["device", "busy", "share", "idle"], rows, footer)]


def rank_blocks(tables: Tables, view: View) -> Document:
    """Each rank if they are few, and the spread across them."""
    ranks = tables.ranks
    if ranks.height < 2:
        return []
    times = ranks.select(f"{column}_ns" for column in _RANK_COLUMNS)
    spread = {"least": times.min(), "median": times.median(), "most": times.max()}
    listed = view.top == 0 or ranks.height <= _MOST_ROWS
    each = {f"rank {rank}": times[at] for at, rank in enumerate(ranks["rank"]) if listed}
    rows = [Row(label, list(map(time_cell, row.row(0)))) for label, row in (each | spread).items()]
    footer = "" if listed else f"Over {ranks.height:,} ranks (--top 0 shows each)."
    return [Table("Ranks", ["rank", *_RANK_COLUMNS], rows, footer, summaries=len(spread))]
