"""The gate behind `--fail-on-fallback` and `assert_no_fallback`."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

import polars as pl

from truelap.analysis.tables.fallbacks import REFUSED
from truelap.base.units import counted

_MOST_CAUSES = 5


def refused_fallbacks(table: pl.DataFrame, allow: Iterable[str]) -> str:
    """What fell back without being allowed to, and why. Empty if nothing did."""
    patterns = [allow] if isinstance(allow, str) else list(allow)
    lines, functions = [], 0
    for row in table.iter_rows(named=True):
        causes = [cause for cause in row["causes"] if cause["kind"] in REFUSED]
        if not causes or any(_allows(it, row["system"], row["name"]) for it in patterns):
            continue
        functions += 1
        lines.append(f"  {row['name']} ({row['system']}), {counted(row['fallback_calls'], 'call')}")
        causes = [cause for cause in causes if cause["reason"]] or causes
        for cause in causes[:_MOST_CAUSES]:
            where = f"{cause['source']}: " if cause["source"] else ""
            lines.append(f"    {where}{cause['reason'] or 'no reason was given'}")
        if rest := causes[_MOST_CAUSES:]:
            lines.append(f"    and {counted(len(rest), 'other reason')}")
    if not functions:
        return ""
    advice = "To accept one, name it in --allow, or in `allow` from Python."
    return "\n".join([f"{counted(functions, 'function')} fell back:", *lines, advice])


def _allows(pattern: str, system: str, name: str) -> bool:
    """A pattern names a function, its class or its system, and may have wildcards."""
    spellings = (name, name.rpartition(".")[0] or name, system, f"{system}:{name}")
    return any(it == pattern or fnmatchcase(it, pattern) for it in spellings)
