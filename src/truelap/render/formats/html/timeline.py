"""Turns the visible spans into the columns that `spans.js` reads."""

from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.drawing.layout import FALLBACK
from truelap.analysis.drawing.visible_spans import VisibleSpans
from truelap.base.names import short_name
from truelap.model.kinds import RUNTIME_CALLS, SCOPES, WORK, Kind
from truelap.render.document import visible

_LONGEST_DETAIL = 300
_FAMILIES = {
    Kind.OPERATOR.label: "own",
    **{kind.label: "scope" for kind in SCOPES},
    **{kind.label: "runtime" for kind in RUNTIME_CALLS},
    **{kind.label: "work" for kind in WORK},
    FALLBACK: "fallback",
}
"""The colour of each kind of span, by its name in the style sheet."""
_MEANINGS = {
    "own": "operator",
    "scope": "scope",
    "runtime": "runtime call",
    "wait": "wait",
    "work": "device work",
    "fallback": "fallback",
}


def legend(drawn: VisibleSpans) -> dict[str, str]:
    """Return the meaning of each colour that the timeline uses."""
    used = {_FAMILIES[kind] for kind in drawn.spans["kind"].unique()}
    used |= {"wait"} if drawn.waits.height else set()
    return {family: meaning for family, meaning in _MEANINGS.items() if family in used}


def timeline_data(drawn: VisibleSpans) -> dict[str, Any]:
    """Return the timeline's data. Starts are differences, which compress far better."""
    spans = drawn.spans
    labels = spans.select("name", "kind", "detail").unique(maintain_order=True)
    label = spans.join(
        labels.with_row_index("label"), on=labels.columns, nulls_equal=True, maintain_order="left"
    )["label"]
    names = labels["name"].unique(maintain_order=True).cast(pl.String).to_list()
    place_of_name = {name: place for place, name in enumerate(names)}
    start = spans["start_ns"].to_numpy()
    waits = drawn.waits.to_dict(as_series=False)
    return {
        "lines": [
            line | {"group": visible(line["group"]), "title": visible(line["title"])}
            for line in drawn.lines.select(
                "group", "title", "rank", "role", "tiers", "is_frames"
            ).to_dicts()
        ],
        "names": [[visible(name), _shown(name)] for name in names],
        "labels": [
            [place_of_name[name], kind, _FAMILIES[kind], _shown(detail or "", _LONGEST_DETAIL)]
            for name, kind, detail in labels.iter_rows()
        ],
        "tier_sizes": np.bincount(spans["tier"], minlength=drawn.lines["tiers"].sum()).tolist(),  # type: ignore[arg-type]
        "label": label.to_list(),
        "step": np.diff(start, prepend=0).tolist(),
        "length": (spans["end_ns"].to_numpy() - start).tolist(),
        "moved": drawn.moved.to_dict(as_series=False),
        "launches": drawn.launches.to_dict(as_series=False),
        "waits": waits | {"op": [list(map(_shown, ops or ())) for ops in waits["op"]]},
        "charges": drawn.charges.to_dict(as_series=False),
        "density": drawn.density.to_dict(as_series=False),
        "bin_ns": drawn.bin_ns,
    }


def _shown(text: str, width: int = 80) -> str:
    return short_name(visible(text), width)
