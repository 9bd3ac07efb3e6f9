"""A profile's page."""

import re
from collections.abc import Iterator

import numpy as np
import polars as pl

from truelap.analysis.core.analysis import Tables
from truelap.analysis.drawing.apparent_time import blame_table
from truelap.analysis.drawing.flame import flame
from truelap.analysis.drawing.visible_spans import Scene, scene
from truelap.analysis.hints import hints
from truelap.analysis.tables.laps import lap_tree
from truelap.analysis.tables.waits import wait_sites
from truelap.analysis.view import View
from truelap.base.names import short_path
from truelap.base.units import duration, share
from truelap.render.document import Document, notes_block
from truelap.render.formats.html.grids import Site, site_of, view_grids, wait_grid
from truelap.render.formats.html.page import fill
from truelap.render.formats.html.sections import Section, facts_section, grid_section, sections_of
from truelap.render.formats.html.timeline import legend, scene_data
from truelap.render.profile import missing_work
from truelap.render.sections.devices import device_blocks, rank_blocks
from truelap.render.sections.fallbacks import fallback_blocks
from truelap.render.sections.findings import step_blocks
from truelap.render.sections.laps import tree_table
from truelap.render.sections.onnx import onnx_blocks

_SCRIPTS = ("flame.js", "scene.js", "painter.js", "inspector.js", "timeline.js", "gestures.js")
_MOST_BOXES = 2_000
_INTERPRETERS_FOLDER = re.compile(r"^\S*[/\\](?=python[\w.]* )")
_NO_TIMELINE = "There are too many spans for one timeline. Report on a few ranks to see theirs."


def profile_page(tables: Tables, view: View) -> str:
    """Every row of every table is there, so `view` only picks the first table and its order."""
    drawing, worst_calls = _scene(tables)
    grids = view_grids(tables, view)
    leading = [grids.pop(by) for by in dict.fromkeys([view.by, "op"]) if by in grids]
    waits = wait_grid(tables, worst_calls)
    whole = View("node" if tables.view("node").height else view.by, top=0)
    sections = [
        *_opening(tables),
        *_timeline(drawing),
        *[Section("", "paragraph", _NO_TIMELINE)] * (not tables.has_timeline),
        *(section for grid in (*leading, waits) for section in grid_section(grid)),
        *sections_of(_from_the_report(tables, whole)),
        *_flame(tables),
        *(section for grid in grids.values() for section in grid_section(grid)),
        # ONNX's measurements have sections of their own.
        *facts_section("Environment", {**tables.outline.metadata, "onnx": None}),
        *sections_of(notes_block([*tables.notes, *hints(tables, whole)])),
    ]
    return fill(
        "page.html",
        styles=["timeline.css"],
        scripts=_SCRIPTS,
        subject=_subject(tables),
        lead=tables.headline,
        tiles=list(_tiles(tables)),
        sections=sections,
    )


def _from_the_report(tables: Tables, view: View) -> Document:
    """The report's blocks of which the page has no fuller form."""
    return [
        *missing_work(tables, view),
        *onnx_blocks(tables, view),
        *step_blocks(tables, view),
        *_laps(tables),
        *fallback_blocks(tables, view),
        *rank_blocks(tables, view),
        *device_blocks(tables, view),
    ]


def _laps(tables: Tables) -> Document:
    """Each under its whole path: an indent would say nothing once rows are sorted or filtered."""
    paths = ((" > ".join(lap["path"]), lap) for lap in lap_tree(tables.outline))
    flat = [lap | {"name": path, "path": [path]} for path, lap in paths]
    return [tree_table(flat, top=0)] if flat else []


def _scene(tables: Tables) -> tuple[Scene | None, dict[Site, int]]:
    """The timeline, and the place on it of each wait's worst call."""
    if not tables.has_timeline:
        return None, {}
    sites = wait_sites(tables.books)
    worst = sites["worst"].to_numpy()
    drawing = scene(tables.recording, tables.books, wanted=worst)
    places = drawing.places[worst].tolist() if drawing else []
    return drawing, dict(zip(map(site_of, sites.to_dicts()), places, strict=True))


def _subject(tables: Tables) -> str:
    metadata = tables.outline.metadata
    subject = metadata.get("command") or metadata.get("model") or metadata.get("trace") or "profile"
    subject = " ".join(map(str, subject)) if isinstance(subject, list) else str(subject)
    subject = _INTERPRETERS_FOLDER.sub("", subject)
    ranks = tables.threads["rank"].n_unique()
    is_first_file = subject == metadata.get("trace")
    return subject if ranks <= 1 else f"{subject}{' and others' * is_first_file}, {ranks:,} ranks"


def _tiles(tables: Tables) -> Iterator[tuple[str, str]]:
    if tables.wall_ns:
        yield duration(tables.wall_ns), "wall time"
    if waited := int((tables.waits["waited_ns"] + tables.waits["unexplained_ns"]).sum()):
        yield share(waited, tables.total_ns), "of host time spent waiting"
    devices = tables.devices.sort("busy_ns").tail(1).select("busy_ns", "idle_ns")
    for busy, idle in devices.iter_rows():
        which = "busiest device" if tables.devices.height > 1 else "device"
        yield share(busy, busy + idle), f"{which} in use"
    if kernels := tables.device_work["kernel"]["count"]:
        yield f"{kernels:,}", "kernel" if kernels == 1 else "kernels"
    if calls := int(tables.view().filter(~pl.col("name").str.starts_with("["))["calls"].sum()):
        yield f"{calls:,}", "operator call" if calls == 1 else "operator calls"


def _opening(tables: Tables) -> list[Section]:
    """Where much time is misplaced, the picture says more than the words, and comes first."""
    sections = [*_findings(tables), *_blame(tables)]
    return sections[::-1] if 10 * tables.waits["waited_ns"].sum() > tables.total_ns else sections


def _findings(tables: Tables) -> Iterator[Section]:
    if findings := tables.findings.to_dicts():
        cards = [it | {"source": short_path(it["source"] or "")} for it in findings]
        yield Section("Findings", "findings", cards)


def _blame(tables: Tables) -> Iterator[Section]:
    if tables.view().height and (rows := blame_table(tables.view(), tables.waits)).height:
        longest = rows.select(pl.max_horizontal("self_ns", "true_ns").max()).item()
        content = {
            "rows": rows.to_dicts(),
            "longest": longest,
            "moved": rows.select(pl.col("waited_ns") + pl.col("charged_ns")).sum().item(),
            "unexplained": rows["unexplained_ns"].sum(),
        }
        yield Section("Apparent and true time", "blame", content)


def _timeline(drawing: Scene | None) -> Iterator[Section]:
    if drawing:
        content = {
            "data": scene_data(drawing),
            "legend": legend(drawing),
            "ranks": np.unique(drawing.lines["rank"]).tolist(),
            "has_waits": bool(drawing.waits.height),
            "notes": [note.message for note in drawing.notes],
        }
        yield Section("Timeline", "timeline", content)


def _flame(tables: Tables) -> Iterator[Section]:
    root = flame(tables.books) if tables.has_timeline else None
    if root and root.true_ns:
        boxes = [(branch, left) for branch, left in root.walk() if branch.true_ns]
        widest = sorted(boxes, key=lambda box: -box[0].true_ns)[:_MOST_BOXES]
        content = {
            "boxes": sorted(widest, key=lambda box: (box[0].depth, box[1])),
            "total": root.true_ns,
            "left_out": len(boxes) - len(widest),
        }
        yield Section("Flame view", "flame", content)
