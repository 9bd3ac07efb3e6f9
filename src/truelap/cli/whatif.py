"""`truelap whatif`: predict what a change would save."""

from contextlib import suppress
from typing import Annotated

import truelap
from truelap.analysis.replay.change import REMOVABLE, Change
from truelap.api.prediction import Prediction
from truelap.cli.options import Communication, Destination, Format, Open, Outputs, Paths, option
from truelap.errors import TruelapError
from truelap.readers.paths import expand


def whatif(
    paths: Paths,
    scale: Annotated[
        list[str] | None,
        option("--scale", "NAME=FACTOR", "An operator, kernel, class or scope; 0.5 is 2x faster."),
    ] = None,
    remove: Annotated[
        list[str] | None, option("--remove", "|".join(REMOVABLE), "A cost to take away.")
    ] = None,
    communication: Communication = None,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """Predict the time after a change. With none named, rank the usual ones."""
    change, files = Change.checked(dict(map(_parse_scale, scale or ())), remove), expand(paths)
    destination = Destination(format, output, open=open)
    destination.check(Prediction, files)
    profile = truelap.load(files, communication=communication)
    destination.deliver(profile.what_if(change.scale, change.remove))


def _parse_scale(text: str) -> tuple[str, float]:
    name, _, factor = text.rpartition("=")
    with suppress(ValueError):
        if name:
            return name, float(factor)
    raise TruelapError(f"--scale {text}: give a name and a factor, such as aten::mm=0.5")
