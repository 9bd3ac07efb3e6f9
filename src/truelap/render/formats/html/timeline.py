"""A scene as the columns that `scene.js` reads."""

from typing import Any

import numpy as np
import polars as pl

from truelap.analysis.drawing.layout import FALLBACK
from truelap.analysis.drawing.visible_spans import Scene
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


def legend(scene: Scene) -> dict[str, str]:
    """What each colour means, for those that the scene uses."""
    used = {_FAMILIES[kind] for kind in scene.spans["kind"].unique()}
    used |= {"wait"} if scene.waits.height else set()
    return {family: meaning for family, meaning in _MEANINGS.items() if family in used}


def scene_data(scene: Scene) -> dict[str, Any]:
    """Starts are given as steps from the span before, which pack far smaller."""
    spans = scene.spans
    labels = spans.select("name", "kind", "detail").unique(maintain_order=True)
    label = spans.join(
        labels.with_row_index("label"), on=labels.columns, nulls_equal=True, maintain_order="left"
    )["label"]
    names = labels["name"].unique(maintain_order=True).cast(pl.String).to_list()
    place_of_name = {name: place for place, name in enumerate(names)}
    start = spans["start_ns"].to_numpy()
    waits = scene.waits.to_dict(as_series=False)
    return {
        "lines": [
            line | {"group": visible(line["group"]), "title": visible(line["title"])}
            for line in scene.lines.select(
                "group", "title", "rank", "role", "shelves", "is_frames"
            ).to_dicts()
        ],
        "names": [[visible(name), _shown(name)] for name in names],
        "labels": [
            [place_of_name[name], kind, _FAMILIES[kind], _shown(detail or "", _LONGEST_DETAIL)]
            for name, kind, detail in labels.iter_rows()
        ],
        "shelf_sizes": np.bincount(spans["shelf"], minlength=scene.lines["shelves"].sum()).tolist(),  # type: ignore[arg-type]
        "label": label.to_list(),
        "step": np.diff(start, prepend=0).tolist(),
        "length": (spans["end_ns"].to_numpy() - start).tolist(),
        "moved": scene.moved.to_dict(as_series=False),
        "launches": scene.launches.to_dict(as_series=False),
        "waits": waits | {"op": [list(map(_shown, ops or ())) for ops in waits["op"]]},
        "charges": scene.charges.to_dict(as_series=False),
        "haze": scene.haze.to_dict(as_series=False),
        "bin_ns": scene.bin_ns,
    }


def _shown(text: str, width: int = 80) -> str:
    return short_name(visible(text), width)
