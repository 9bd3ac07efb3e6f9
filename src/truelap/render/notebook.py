"""A document in Jupyter."""

from truelap.render.document import Document


def is_running() -> bool:
    """Whether output goes to a notebook."""
    return False


def show(document: Document) -> None:
    """Display a document in the current cell."""


def as_html(document: Document) -> str:
    """A fragment with plain tables."""
    return ""
