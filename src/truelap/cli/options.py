"""The options that several verbs share, and what is done with them."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from truelap.api.result import FORMATS, Result, check_format, check_output
from truelap.model.view import GROUPINGS, ORDERS
from truelap.render.document import visible

Format = Annotated[str, typer.Option("--format", metavar="|".join(FORMATS), help="What to print.")]
Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Also write a file, of the kind its suffix names."
    ),
]
By = Annotated[str, typer.Option("--by", metavar="|".join(GROUPINGS), help="What a row is.")]
Sort = Annotated[
    str | None, typer.Option("--sort", metavar="COLUMN", help=f"One of {', '.join(ORDERS)}.")
]
Top = Annotated[int | None, typer.Option("--top", metavar="N", help="Rows to show; 0 for all.")]


@dataclass(frozen=True)
class Destination:
    """Where a verb's result goes."""

    format: str
    files: list[Path] | None
    quiet: bool = False

    def check(self, kind: type[Result], inputs: Iterable[Path] = ()) -> None:
        """Refuse what could not be delivered, before the work starts."""
        check_format(self.format)
        inputs = list(inputs)
        for path in self.files or ():
            check_output(path, kind, inputs)

    def deliver(self, result: Result, **view: Any) -> None:
        """Write the files and print the report. Neither is lost if the other fails."""
        try:
            for path in self.files or ():
                result.save(path, **view)
        finally:
            if not self.quiet:
                result.report(self.format, **view)
        if self.format == "csv" and not self.quiet:
            # CSV has no room for notes.
            for note in result.to_dict().get("notes", ()):
                typer.echo(f"truelap: note: {visible(note['message'])}", err=True)
