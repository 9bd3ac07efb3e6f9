"""The options that several verbs share, and what is done with them."""

import os
import tempfile
import webbrowser
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import typer

from truelap.analysis.view import GROUPINGS, ORDERS
from truelap.api.result import FORMATS, Result, check_format, check_output, suffix_of
from truelap.render.document import visible

GATE_FAILED = 3


def option(flag: str, metavar: str, help: str) -> Any:
    """An option that takes a value."""
    return typer.Option(flag, metavar=metavar, help=help)


Format = Annotated[str, option("--format", "|".join(FORMATS), "What to print.")]
Outputs = Annotated[
    list[Path] | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Also write a file, of the kind its suffix names."
    ),
]
By = Annotated[str, option("--by", "|".join(GROUPINGS), "What a row is.")]
Sort = Annotated[str | None, option("--sort", "COLUMN", f"One of {', '.join(ORDERS)}.")]
Open = Annotated[bool, typer.Option("--open", help="Show the HTML page in a browser.")]
Top = Annotated[int | None, option("--top", "N", "Rows to show; 0 for all.")]
Threshold = Annotated[str, option("--threshold", "2%", "Times this close are the same.")]
FailOnFallback = Annotated[
    bool, typer.Option("--fail-on-fallback", help="Exit with 3 if anything fell back.")
]
Allow = Annotated[
    list[str] | None, option("--allow", "NAME", "A fallback that does not fail the run.")
]


@dataclass(frozen=True)
class Destination:
    """Where a verb's result goes."""

    format: str
    files: list[Path] | None
    quiet: bool = False
    open: bool = False

    def check(self, kind: type[Result], inputs: Iterable[Path] = ()) -> None:
        """Refuse what could not be delivered, before the work starts."""
        check_format(self.format)
        inputs = list(inputs)
        for path in self.files or ():
            check_output(path, kind, inputs)

    def deliver(self, result: Result, **view: Any) -> None:
        """Write the files and print the report. None is lost if another fails."""
        # The stack runs these last to first, and goes on after an error.
        with ExitStack() as tasks:
            if not self.quiet:
                tasks.callback(result.report, self.format, **view)
            for path in reversed(self.files or ()):
                tasks.callback(result.save, path, **view)
        if self.open:
            self._show_page(result, view)
        if self.format == "csv" and not self.quiet:
            # CSV has no room for notes.
            for note in result.to_dict().get("notes", ()):
                typer.echo(f"truelap: note: {visible(note['message'])}", err=True)

    def _show_page(self, result: Result, view: dict[str, Any]) -> None:
        page = next((path for path in self.files or () if suffix_of(path) == ".html"), None)
        if page is None:
            page = Path(tempfile.mkdtemp(prefix="truelap-"), "report.html")
            result.save(page, **view)
        if not webbrowser.open(page.absolute().as_uri()):
            typer.echo(f"truelap: found no browser; the page is {page}", err=True)


def files_named_in(program: Iterable[str]) -> list[Path]:
    """The script, and each file among its arguments, as in `data.csv` or `--config=run.json`."""
    names = (name for word in program for name in (word, word.partition("=")[2]))
    return [Path(name) for name in names if os.path.isfile(name)]


def gate(check: Callable[[], None]) -> None:
    """Exit with the status of a failed gate, and say why, if a result's assertion fails."""
    try:
        check()
    except AssertionError as failure:
        lines = map(visible, str(failure).splitlines())
        typer.echo("truelap: " + "\n".join(lines), err=True)
        raise typer.Exit(GATE_FAILED) from None
