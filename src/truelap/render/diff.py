"""A diff's report, made from its `to_dict()`."""

from collections.abc import Iterator

from truelap.base.names import short_name
from truelap.base.units import counted, duration
from truelap.model.notes import Note
from truelap.render import ratios
from truelap.render.comparison import Data
from truelap.render.document import Block, Document, Paragraph, Row, Table, notes_block

_CAVEAT = "An interval covers the noise within each recording, not drift between the two."
_TOP = 12
_TOP_OTHERS = 5
_SECTIONS = {
    "laps": ("Laps", "lap"),
    "waits": ("Time blocked", "who waited"),
    "fallbacks": ("Time in fallbacks", "function"),
    "kernels": ("Device work", "name"),
}


def diff_document(data: Data, top: int | None) -> Document:
    """Return the verdict, any warning that undermines it, and what explains the change."""
    notes = [Note(**note) for note in data["notes"]]
    warnings = [note for note in notes if note.kind.startswith("different-")]
    blocks: list[Block] = [Paragraph(data["summary"], lead=True)]
    blocks += (Paragraph(f"Warning: {note.message}") for note in warnings)
    if data["per"] == "call":
        blocks.append(_variants(data, top))
    else:
        per = ", per step" if data["per"] == "step" else ""
        blocks.append(_table(f"Change in true time{per}", "operator", data["ops"], top, _TOP))
        for key, (title, noun) in _SECTIONS.items():
            if any(row["change_ns"] or row["status"] != "both" for row in data[key]):
                blocks.append(_table(title + per, noun, data[key], top, _TOP_OTHERS))
    if data["ratio_low"] and data["verdict"] in ("slower", "faster"):
        blocks.append(Paragraph(_CAVEAT))
    return [*blocks, *notes_block(note for note in notes if note not in warnings)]


def summary(data: Data) -> str:
    """Return the verdict in words."""
    return " ".join(_sweep_sentences(data) if data["per"] == "call" else _sentences(data))


def _sentences(data: Data) -> Iterator[str]:
    subject = "a step" if data["per"] == "step" else "the recording"
    yield _verdict(data, subject, data)
    lead = data["ops"][0]
    if lead["change_ns"] and (data["verdict"] in ("slower", "faster") or not data["ratio_low"]):
        status = "" if lead["status"] == "both" else f", {lead['status']}"
        name = short_name(lead["name"], 100)
        yield f"The largest change is {name}{status}: {signed(lead['change_ns'])}."


def _sweep_sentences(data: Data) -> Iterator[str]:
    rows = data["ops"]
    if failed := [row["name"] for row in rows if row["failure"]]:
        yield f"Now failing: {'; '.join(failed)}."
    if data["ratio"]:
        worst = next(row for row in rows if row["name"] == data["variant"])
        yield _verdict(data, short_name(worst["name"]), worst)
    if len(rows) > 1:
        words = [row["verdict"] or row["status"] for row in rows]
        tally = ", ".join(f"{words.count(word)} {word}" for word in dict.fromkeys(words))
        yield f"Of {len(rows)} variants: {tally}."


def _verdict(data: Data, subject: str, times: Data) -> str:
    went = f"{subject} went from {duration(times['before_ns'])} to {duration(times['after_ns'])}"
    went += f" ({_growth(data['ratio'])}"
    if data["ratio_low"] is None:
        return f"Unsure: {went}), but the noise is unknown."
    settings = data["settings"]
    word = data["verdict"].title()
    if data["verdict"] == "same":
        word = f"The same, to within {ratios.percent(settings['threshold'])}"
    noun = "steps" if data["per"] == "step" else "samples"
    return (
        f"{word}: {went}; {ratios.percent(settings['confidence'])} interval "
        f"{_growth(data['ratio_low'])} to {_growth(data['ratio_high'])}, from "
        f"{data['before_samples']:,} and {data['after_samples']:,} {noun})."
    )


def _growth(ratio: float) -> str:
    return f"{ratio - 1:+z.1%}" if ratio < 3 else f"{ratios.times(ratio)} times"


def largest(rows: list[Data], size: int) -> list[Data]:
    """Return the first rows, and one that sums the rest, so that the change still adds up."""
    rest = rows[size:]
    other = {"name": f"({counted(len(rest), 'other row')})", **_sum(rest)}
    return [*rows[:size], other] if rest else rows


def _table(title: str, noun: str, rows: list[Data], top: int | None, usual: int) -> Table:
    size = usual if top is None else top or len(rows)
    lines = [Row(row["name"], _cells(row)) for row in largest(rows, size)]
    total = [Row("(total)", _cells(_sum(rows)))] if noun == "operator" else []
    return Table(title, [noun, "before", "after", "change"], lines + total, summaries=len(total))


def _variants(data: Data, top: int | None) -> Table:
    shown = data["ops"][: top or None]
    rows = [
        Row(
            row["name"],
            [
                *_cells(row)[:2],
                ratios.times(row["ratio"]) if row["ratio"] else "-",
                ratios.interval(row),
                row["verdict"] or row["status"],
            ],
            [row["failure"]] if row["failure"] else [],
        )
        for row in shown
    ]
    rest = len(data["ops"]) - len(shown)
    header = ["variant", "before", "after", "ratio", "interval", "verdict"]
    return Table("Time of a call", header, rows, f"{counted(rest, 'more row')}." if rest else "")


def _sum(rows: list[Data]) -> Data:
    keys = ("before_ns", "after_ns", "change_ns")
    return {"status": "both"} | {key: sum(row[key] for row in rows) for key in keys}


def _cells(row: Data) -> list[str]:
    return [
        "new" if row["status"] == "new" else duration(row["before_ns"]),
        "vanished" if row["status"] == "vanished" else duration(row["after_ns"]),
        signed(row["change_ns"]),
    ]


def signed(ns: int) -> str:
    """Format a change in time: "+4.20 ms"."""
    return f"+{duration(ns)}" if ns > 0 else duration(ns) if ns else "0"
