"""The default report's tables, saved beside a large recording so that it reopens at once.

They are a cache and no part of the format. Only the very code that made them uses them, so
a correction to the analysis reaches every old file.
"""

import zlib
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

from truelap.analysis.core.analysis import Tables
from truelap.analysis.findings.finding import Finding
from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.model.stored.archive import CACHE, without_cache

_WORTH_IT_SPANS = 100_000
_TABLES = ("waits", "threads", "devices", "steps")
_VIEWS = ("op", "node")


def with_snapshot(tables: Tables) -> Recording:
    """The recording to save."""
    recording = tables.recording
    if tables.several_ranks or recording.spans.height < _WORTH_IT_SPANS:
        return recording
    frames = {name: getattr(tables, name) for name in _TABLES}
    frames |= {name: tables.view(name) for name in _VIEWS}
    facts = {
        "code": _fingerprint(),
        "device_work": tables.device_work,
        "walls": list(tables.walls.items()),
        "caveats": [asdict(note) for note in tables.caveats],
        "findings": [asdict(finding) for finding in tables.timeline_findings],
    }
    return replace(
        recording,
        tables={**recording.tables, **{f"{CACHE}.{name}": it for name, it in frames.items()}},
        metadata={**recording.metadata, CACHE: facts},
    )


def from_snapshot(saved: Recording) -> Tables:
    """The analysis of a recording, with whatever its snapshot can spare it."""
    tables = Tables(without_cache(saved))
    facts = saved.metadata.get(CACHE)
    if facts and facts["code"] == _fingerprint():
        tables.views |= {name: saved.tables[f"{CACHE}.{name}"] for name in _VIEWS}
        vars(tables).update(
            {name: saved.tables[f"{CACHE}.{name}"] for name in _TABLES},
            device_work=facts["device_work"],
            walls=dict(facts["walls"]),
            caveats=tuple(Note(**note) for note in facts["caveats"]),
            timeline_findings=[Finding(**finding) for finding in facts["findings"]],
        )
    return tables


@cache
def _fingerprint() -> int:
    here = Path(__file__).parent
    sources = sorted([*here.rglob("*.py"), *here.with_name("model").glob("*.py")])
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))
