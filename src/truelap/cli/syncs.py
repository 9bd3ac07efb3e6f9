"""The `truelap syncs` command, which lists the lines of a program that wait for a GPU."""

import warnings
from typing import Annotated

import typer

from truelap.cli.options import Destination, Format, Open, Outputs, files_named_in, gate
from truelap.cli.run import Module, Program
from truelap.errors import TruelapError, TruelapWarning, require


def syncs(
    program: Program,
    module: Module = False,
    max_syncs: Annotated[
        int | None,
        typer.Option(
            "--max-syncs", metavar="N", min=0, help="Exit with 3 if there are more syncs in all."
        ),
    ] = None,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """List the lines of a PyTorch program that would stall a GPU. Needs none."""
    from truelap.api.syncs import Syncs
    from truelap.launch.program import exit_like, python_command
    from truelap.syncs.launch import search_program

    command = python_command(program, is_module=module)
    destination = Destination(format, output, open=open)
    destination.check(Syncs, files_named_in(program))
    require("torch", extra="torch")
    outcome = search_program(command, keep_stdout=format == "table")
    result = Syncs(lambda: outcome.found)
    destination.deliver(result)
    if outcome.status and outcome.refused:
        raise TruelapError(outcome.refused)
    if max_syncs is not None and not outcome.status:
        # The report has already said so if nothing was checked.
        with warnings.catch_warnings(action="ignore", category=TruelapWarning):
            gate(lambda: result.assert_at_most(max_syncs))
    exit_like(outcome.status)
