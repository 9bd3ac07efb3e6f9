"""`truelap report`."""

from typing import Annotated

import typer

import truelap
from truelap.cli.options import By, Destination, Format, Outputs, Sort, Top
from truelap.model.view import View
from truelap.readers.paths import expand


def report(
    paths: Annotated[
        list[str],
        typer.Argument(metavar="PATH...", help="Traces, folders of them, or .truelap files."),
    ],
    by: By = "op",
    sort: Sort = None,
    top: Top = None,
    format: Format = "table",
    output: Outputs = None,
) -> None:
    """Show where the time went in a trace or a saved profile."""
    view, files = View(by, sort, top), expand(paths)
    destination = Destination(format, output)
    destination.check(truelap.Profile, files)
    destination.deliver(truelap.load(files), **vars(view))
