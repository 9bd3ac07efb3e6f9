"""The part of a report about onnx."""

from truelap.analysis.tables import Tables
from truelap.model.view import View
from truelap.render.document import Document


def onnx_blocks(tables: Tables, view: View) -> Document:
    """Nothing, where the profile has none."""
    return []
