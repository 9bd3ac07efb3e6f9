"""`truelap run`."""

from pathlib import Path
from typing import Annotated

import typer

import truelap
from truelap.capture.folder import new_run
from truelap.capture.launch import exit_like, launch, python_command
from truelap.capture.options import Options
from truelap.cli.options import By, Destination, Format, Open, Outputs, Sort, Top, gate
from truelap.errors import TruelapError
from truelap.model.run_folder import is_run
from truelap.model.view import View

PASSES_ARGUMENTS_ON = {"allow_interspersed_args": False}
"""Options end at the program's name. What follows is the program's own."""

Program = Annotated[
    list[str],
    typer.Argument(metavar="SCRIPT [ARGS]...", help="The program, as `python` would take it."),
]
Module = Annotated[bool, typer.Option("-m", help="Run a module, as `python -m` does.")]


def run(
    program: Program,
    module: Module = False,
    shapes: Annotated[bool, typer.Option("--shapes", help="Record input shapes.")] = False,
    lines: Annotated[
        bool, typer.Option("--lines", help="Tie every operator to its line and module.")
    ] = False,
    only: Annotated[
        str | None, typer.Option("--only", metavar="fallbacks", help="Record nothing else.")
    ] = None,
    verbose: Annotated[
        bool, typer.Option("--verbose", "-v", help="Log each fallback as it happens.")
    ] = False,
    fail_on_fallback: Annotated[
        bool, typer.Option("--fail-on-fallback", help="Exit with 3 if anything fell back.")
    ] = False,
    allow: Annotated[
        list[str] | None,
        typer.Option("--allow", metavar="NAME", help="A fallback that does not fail the run."),
    ] = None,
    run_dir: Annotated[
        Path | None,
        typer.Option("--run-dir", metavar="FOLDER", help="Keep the raw recording in this folder."),
    ] = None,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print no report.")] = False,
    by: By = "op",
    sort: Sort = None,
    top: Top = None,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """Run an unchanged Python program, and show where its time went."""
    view, command = View(by, sort, top), python_command(program, is_module=module)
    destination = Destination(format, output, quiet, open)
    options = Options(shapes=shapes, lines=lines, only=only, verbose=verbose).for_view(view)
    destination.check(truelap.Profile, [Path(program[0])])
    with new_run(run_dir, command) as folder:
        status = launch(command, folder, options, keep_stdout=format == "table")
        if is_run(folder):
            profile = truelap.load(folder)
            destination.deliver(profile, **vars(view))
            if fail_on_fallback and not status:
                gate(lambda: profile.assert_no_fallback(allow or ()))
        elif not status:
            raise TruelapError(f"{program[0]}: nothing was recorded; it started no Python")
    exit_like(status)
