"""Running the command line, and small programs under it."""

import json
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
TRUELAP = [sys.executable, "-m", "truelap"]


def execute(*command, **options):
    options = {"capture_output": True, "text": True, "timeout": 180} | options
    return subprocess.run([str(part) for part in command], check=False, **options)


def cli(*arguments, **options):
    return execute(*TRUELAP, *arguments, **options)


def script(folder, source, name="program.py"):
    path = folder / name
    path.write_text(textwrap.dedent(source))
    return path


def profiled(folder, source, *flags, status=0):
    """Run a program under `truelap run`. Returns the report's data, and all else it printed."""
    done = cli("run", "--format", "json", *flags, script(folder, source), cwd=folder)
    assert done.returncode == status, done.stderr
    return json.loads(done.stdout), done.stderr
