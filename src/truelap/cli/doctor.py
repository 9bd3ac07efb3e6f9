"""`truelap doctor`: check that truelap's answers are right on this machine."""

from typing import Annotated

from truelap.cli.options import Destination, Format, Open, Outputs, gate, option
from truelap.doctor.workloads import FRAMEWORKS
from truelap.errors import TruelapError


def doctor(
    framework: Annotated[
        list[str] | None, option("--framework", "|".join(FRAMEWORKS), "Check only this one.")
    ] = None,
    timeout: Annotated[
        float, option("--timeout", "SECONDS", "A check that has not ended by then fails.")
    ] = 55,
    format: Format = "table",
    output: Outputs = None,
    open: Open = False,
) -> None:
    """Check that truelap is right on this machine. Exits with 3 if not."""
    from truelap.doctor.children import check_frameworks
    from truelap.doctor.diagnosis import Diagnosis

    for name in framework or ():
        if name not in FRAMEWORKS:
            raise TruelapError(f"--framework {name}: choose from {', '.join(FRAMEWORKS)}")
    if not timeout > 0:
        raise TruelapError(f"--timeout {timeout:g}: give more than 0 seconds")
    destination = Destination(format, output, open=open)
    destination.check(Diagnosis)
    result = Diagnosis(check_frameworks(dict.fromkeys(framework or FRAMEWORKS), timeout))
    destination.deliver(result)
    gate(result.assert_no_failure)
