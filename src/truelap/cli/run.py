"""`truelap run`."""

from pathlib import Path
from typing import Annotated

import typer

import truelap
from truelap.capture.folder import new_run
from truelap.capture.launch import exit_like, launch, python_command
from truelap.capture.options import Options
from truelap.cli.options import By, Destination, Format, Outputs, Sort, Top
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
) -> None:
    """Run an unchanged Python program, and show where its time went."""
    view, command = View(by, sort, top), python_command(program, is_module=module)
    destination = Destination(format, output, quiet)
    destination.check(truelap.Profile, [Path(program[0])])
    with new_run(run_dir, command) as folder:
        options = Options(shapes=shapes or by == "shape")
        status = launch(command, folder, options, keep_stdout=format == "table")
        if is_run(folder):
            destination.deliver(truelap.load(folder), **vars(view))
        elif not status:
            raise TruelapError(f"{program[0]}: nothing was recorded; it started no Python")
    exit_like(status)
