"""The report's sections on devices and ranks."""

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.ranks.communication import RANKS
from truelap.analysis.tables.devices import DEVICE_WORK, DEVICES
from truelap.analysis.view import View
from truelap.base.units import counted, duration
from truelap.render.document import Document, more_rows
from truelap.render.sections.table import table_block

_MAX_ROWS = 8
_WORK_NOUNS = {"kernel": ["kernel"], "memcpy": ["copy", "copies"], "memset": ["memset"]}


def device_blocks(analysis: Analysis, view: View) -> Document:
    """Return each device's busy and idle time, with the totals of their work beneath."""
    devices = analysis[DEVICES]
    if devices.is_empty():
        return []
    shown = (devices if view.top == 0 else devices.head(_MAX_ROWS)).to_dicts()
    for device in shown:
        rank = f"rank {device['rank']}, " if analysis.several_ranks else ""
        model = f" ({device['name']})" if device["name"] else ""
        device["name"] = f"{rank}device {device['device']}{model}"
        device["share"] = device["busy_ns"] / (device["busy_ns"] + device["idle_ns"] or 1)
    work = "; ".join(
        f"{counted(count, *_WORK_NOUNS.get(kind, [f'{kind} event']))} in {duration(ns)}"
        for kind, count, ns in analysis[DEVICE_WORK].iter_rows()
        if count
    )
    footer = f"{more_rows(devices.height - len(shown), 'device')} {work}.".lstrip()
    return [table_block(DEVICES.title, DEVICES.columns, shown, footer=footer)]


def rank_blocks(analysis: Analysis, view: View) -> Document:
    """Return each rank's times if the ranks are few, and always their spread."""
    ranks = analysis[RANKS]
    if ranks.height < 2:
        return []
    spread = {"least": ranks.min(), "median": ranks.median(), "most": ranks.max()}
    listed = view.top == 0 or ranks.height <= _MAX_ROWS
    records = [row | {"name": f"rank {row['rank']}"} for row in ranks.to_dicts() if listed]
    records += (row.row(0, named=True) | {"name": name} for name, row in spread.items())
    footer = "" if listed else f"Over {ranks.height:,} ranks (--top 0 shows each)."
    return [table_block(RANKS.title, RANKS.columns, records, footer=footer, summaries=len(spread))]
