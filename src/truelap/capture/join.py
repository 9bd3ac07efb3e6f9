"""The program's side of a launch."""

import json
import os
from pathlib import Path

from truelap.capture.options import ENVIRONMENT_VARIABLE, Options
from truelap.capture.session import Session


def join_launch() -> None:
    """Put the environment back as the user had it, and record until the process exits."""
    handover = json.loads(os.environ.pop(ENVIRONMENT_VARIABLE))
    del os.environ["PYTHONPATH"]
    if handover["python_path"] is not None:
        os.environ["PYTHONPATH"] = handover["python_path"]
    Session(Path(handover["run"]), Options(**handover["options"])).start()
