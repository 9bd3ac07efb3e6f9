"""The part of a report about laps."""

from truelap.analysis.tables import Tables
from truelap.model.view import View
from truelap.render.document import Document


def lap_blocks(tables: Tables, view: View) -> Document:
    """Nothing, where the profile has none."""
    return []
