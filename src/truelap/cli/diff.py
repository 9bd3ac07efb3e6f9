"""`truelap diff`: compare two profiles, and optionally fail on a slowdown."""

from typing import Annotated

import typer

from truelap.analysis.view import View
from truelap.cli import options
from truelap.cli.options import Format, Open, Outputs, Threshold, Top, option
from truelap.readers.paths import expand


def diff(
    before: Annotated[
        str, typer.Argument(metavar="BEFORE", help="A trace, folder, glob or .truelap file.")
    ],
    after: Annotated[str, typer.Argument(metavar="AFTER", help="The same, after the change.")],
    fail_above: Annotated[
        str | None, option("--fail-above", "5%", "Exit with 3 on a slowdown larger than this.")
    ] = None,
    threshold: Threshold = "2%",
    top: Top = None,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """Say whether a change slowed things down, and what explains it."""
    from truelap.api import diff as api

    view, old, new = View(top=top), expand(before), expand(after)
    limit = None if fail_above is None else options.parse_fraction("--fail-above", fail_above)
    destination = options.Destination(format, output, open=open)
    destination.check(api.Diff, [*old, *new])
    result = api.diff(old, new, threshold=options.parse_fraction("--threshold", threshold))
    destination.deliver(result, top=view.top)
    if limit is None:
        return
    options.gate(lambda: result.assert_no_regression(limit))
    data = result.to_dict()
    if any((row.get("ratio") or 0) > 1 + limit for row in (data, *data["ops"])):
        warning = f"the change is above {fail_above}, but passes: noise could explain it"
        typer.echo(f"truelap: warning: {warning}. Record for longer.", err=True)
