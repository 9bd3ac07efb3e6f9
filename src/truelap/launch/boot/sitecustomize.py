"""Starts the recording in every Python process of a program that `truelap run` has launched.

This folder is put first on PYTHONPATH, so Python runs this file as it starts, and then
runs the program exactly as it always does. That Python may be too old for truelap.
"""

import importlib.util
import os
import sys

_OLDEST_PYTHON = (3, 11)


def _boot() -> None:
    here = os.path.dirname(__file__)
    sys.path[:] = [entry for entry in sys.path if entry != here]
    try:
        if sys.version_info >= _OLDEST_PYTHON:
            _import_truelap(os.path.dirname(os.path.dirname(here)))
    except Exception as error:
        print("truelap: warning: this process is not recorded:", repr(error), file=sys.stderr)

    # The installation may have a sitecustomize of its own, which this one has hidden.
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


def _import_truelap(package: str) -> None:
    """It joins the run as it is imported. The launcher's own need not be on this Python's path."""
    spec = importlib.util.spec_from_file_location("truelap", os.path.join(package, "__init__.py"))
    if spec and spec.loader and "truelap" not in sys.modules:
        sys.modules["truelap"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if __name__ == "sitecustomize":
    _boot()
