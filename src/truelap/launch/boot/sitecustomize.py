"""Start truelap in each Python process of a program under `truelap run` or `truelap syncs`.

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
            if "_TRUELAP_STARTUP_CALL" in os.environ:
                _make_startup_call()
    except Exception as error:
        print("truelap: warning: this process is not recorded:", repr(error), file=sys.stderr)

    # The installation may have a sitecustomize of its own, which this one has hidden.
    ours = sys.modules.pop("sitecustomize")
    if importlib.util.find_spec("sitecustomize"):
        importlib.import_module("sitecustomize")
    else:
        sys.modules["sitecustomize"] = ours


def _import_truelap(package: str) -> None:
    """Import the launcher's truelap, which may not be on this path. Importing it joins any run."""
    spec = importlib.util.spec_from_file_location("truelap", os.path.join(package, "__init__.py"))
    if spec and spec.loader and "truelap" not in sys.modules:
        sys.modules["truelap"] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


def _make_startup_call() -> None:
    """Make the call that `startup_call` asked for, and restore the environment for children."""
    import json

    module, name, argument, python_path = json.loads(os.environ.pop("_TRUELAP_STARTUP_CALL"))
    del os.environ["PYTHONPATH"]
    if python_path is not None:
        os.environ["PYTHONPATH"] = python_path
    getattr(importlib.import_module(module), name)(argument)


if __name__ == "sitecustomize":
    _boot()
