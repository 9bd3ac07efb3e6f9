"""The child process that checks one framework on one device.

It appends a line of JSON to a file as it learns each thing, so a crash or a hang loses nothing:
`version` and `devices`; then `hardware` and `checks`, their names; then an `outcome` for each.
"""

import json
import os
import traceback
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from truelap.doctor.workloads import NotApplicableError

PASSED, FAILED, SKIPPED = "passed", "failed", "skipped"
SET_UP = "set-up"
"""The check that stands for importing a framework and running one product without truelap."""


def check_device(framework: str, device: str, answers: Path) -> None:
    """Make every check, and write the answers. On a device that is absent, only list the others."""
    del os.environ["TRUELAP_DISABLE"]  # Workers have laps switched off, and this one checks them.
    from truelap.doctor.checks import CHECKS

    def tell(**facts: Any) -> None:
        with answers.open("a", encoding="utf-8") as file:
            file.write(json.dumps(facts) + "\n")

    try:
        version = import_module(framework).__version__
        module = import_module(f"truelap.doctor.workloads.{framework}")
        devices = module.devices()
        tell(version=version, devices=devices)
        if device not in devices:
            tell(checks=[])
            return
        work = module.Products(device)
        work.read(work.launch())
    except Exception as error:
        tell(checks=[SET_UP], outcome=_outcome_of(error))
        return
    checks = CHECKS | work.own_checks()
    tell(hardware=work.hardware, checks=list(checks))
    for check in checks.values():
        tell(outcome=outcome(partial(check, work)))


def outcome(check: Callable[[], str]) -> tuple[str, str]:
    """Make a check, and return its status and what it saw."""
    try:
        return PASSED, check()
    except Exception as error:
        return _outcome_of(error)


def _outcome_of(error: Exception) -> tuple[str, str]:
    from truelap.doctor.checks import WrongAnswerError

    if isinstance(error, NotApplicableError):
        return SKIPPED, str(error)
    if isinstance(error, WrongAnswerError):
        return FAILED, str(error)
    return FAILED, " ".join(traceback.format_exception_only(error)[-1].split())
