"""The report's sections on devices, communication and ranks."""

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.ranks.communication import COMMUNICATION_SUMMARY, RANKS
from truelap.analysis.tables.budget import BUDGET, SHARES, known_ns
from truelap.analysis.tables.devices import DEVICE_WORK, DEVICES
from truelap.analysis.view import View
from truelap.base.units import counted, duration
from truelap.render.document import Document, more_rows
from truelap.render.sections.table import table_block, used_columns

_MAX_ROWS = 8
_BRIEF_RANKS = 4
_WORK_NOUNS = {"kernel": ["kernel"], "memcpy": ["copy", "copies"], "memset": ["memset"]}


def budget_blocks(analysis: Analysis, view: View) -> Document:
    """Return each device's budget over the whole recording, with the totals of the work beneath."""
    budget = analysis[BUDGET].drop_nulls("device")
    if view.is_brief or budget.is_empty():
        return []
    models = {(rank, device): name for rank, device, *_, name in analysis[DEVICES].iter_rows()}
    shown = (budget if view.top == 0 else budget.head(_MAX_ROWS)).to_dicts()
    for row in shown:
        rank = f"rank {row['rank']}, " if analysis.several_ranks else ""
        model = models.get((row["rank"], row["device"]))
        row["name"] = f"{rank}device {row['device']}" + (f" ({model})" if model else "")
    work = "; ".join(
        f"{counted(count, *_WORK_NOUNS.get(kind, [f'{kind} event']))} in {duration(ns)}"
        for kind, count, ns in analysis[DEVICE_WORK].iter_rows()
        if count
    )
    footer = f"{more_rows(budget.height - len(shown), 'device')} {work}.".lstrip()
    return [table_block(BUDGET.title, used_columns(BUDGET, budget), shown, footer=footer)]


def communication_blocks(analysis: Analysis, view: View) -> Document:
    """Return each kind of collective. In brief, only if they take a real part of the time."""
    is_minor = 10 * analysis[SHARES]["communication"] < known_ns(analysis)
    if (view.is_brief and is_minor) or (rows := analysis[COMMUNICATION_SUMMARY]).is_empty():
        return []
    title = COMMUNICATION_SUMMARY.title + (", over all ranks" if analysis.several_ranks else "")
    return [table_block(title, used_columns(COMMUNICATION_SUMMARY, rows), rows.to_dicts())]


def rank_blocks(analysis: Analysis, view: View) -> Document:
    """Return each rank's times if the ranks are few, and their spread if there is room."""
    ranks = analysis[RANKS]
    if ranks.height < 2 or (view.is_brief and ranks.height > _BRIEF_RANKS):
        return []
    spread = {"least": ranks.min(), "median": ranks.median(), "most": ranks.max()}
    listed = view.top == 0 or ranks.height <= _MAX_ROWS
    records = [row | {"name": f"rank {row['rank']}"} for row in ranks.to_dicts() if listed]
    if view.is_brief:
        spread = {}
    records += (row.row(0, named=True) | {"name": name} for name, row in spread.items())
    footer = "" if listed else f"Over {ranks.height:,} ranks (--top 0 shows each)."
    return [table_block(RANKS.title, RANKS.columns, records, footer=footer, summaries=len(spread))]
