"""What to record, for a report to say more."""

from collections.abc import Iterator

from truelap.analysis.core.analysis import Tables
from truelap.analysis.tables.scopes import LINE_NOT_RECORDED
from truelap.analysis.view import View
from truelap.model.notes import Note
from truelap.model.onnx.sessions import SESSIONS

_SHAPES = "Record with `truelap run --shapes`, or `record_shapes=True` in torch.profiler."
_STACKS = "Record with `truelap run --lines`, or `with_stack=True` in torch.profiler."


def view_hints(tables: Tables, view: View) -> Iterator[Note]:
    """What the view that was asked for lacks."""
    rows = tables.view(view.by)
    if rows.is_empty():
        return
    if view.by == "shape" and rows["shape"].null_count() == rows.height:
        yield Note("no-shapes", f"This profile has no input shapes. {_SHAPES}")
    elif view.by == "module" and rows["name"].str.starts_with("[").all():
        yield Note("no-modules", f"This profile has no modules. {_STACKS}")
    elif view.by == "line":
        unplaced = int(rows.filter(name=LINE_NOT_RECORDED)["true_ns"].sum())
        if 10 * unplaced > tables.total_ns:
            yield Note("no-lines", f"Lines are missing, for want of stacks. {_STACKS}")


def hints(tables: Tables, view: View) -> Iterator[Note]:
    """The same, and for people, how to find the line of the leading wait."""
    yield from view_hints(tables, view)
    if SESSIONS in tables.outline.tables:
        return  # ONNX Runtime waits inside its own code.
    if view.by == "op" and tables.waits.height and tables.waits["source"][0] is None:
        yield Note("no-lines", f"The waits have no lines, for want of stacks. {_STACKS}")
