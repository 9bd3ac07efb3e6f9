"""What the benchmarks share: whole-process measurement, the large trace, and the verdicts."""

import compileall
import os
import statistics
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

ROOT = Path(__file__).parents[1]
SHARED = ROOT.parent / "shared"
SCRATCH = ROOT / "build" / "benchmarks"
TRUELAP = [sys.executable, "-m", "truelap"]

os.environ.update(ORT_DISABLE_TELEMETRY="1", HF_HUB_DISABLE_TELEMETRY="1", DO_NOT_TRACK="1")
# pip has done this for the peers, and does it for any install of truelap but an editable one.
compileall.compile_dir(ROOT / "src", quiet=1)


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float


def cost_of(command):
    """Wall time, and the peak of the resident memory of the process and its children together."""
    _warm_the_cache(command)
    start, peaks, done = time.perf_counter(), [0], threading.Event()
    process = psutil.Popen(
        [str(part) for part in command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )

    def watch():
        # Looking more often would take a tenth of a core from a command that uses them all.
        while not done.wait(0.25):
            with suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peaks.append(sum(member.memory_info().rss for member in family))

    watcher = threading.Thread(target=watch)
    watcher.start()
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    done.set()
    watcher.join()
    if status:
        sys.exit(f"failed: {command}")
    # Sampling can miss a short peak, which the system has kept for the largest process.
    largest = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(seconds, max(*peaks, largest) / 1e6)


def side_by_side(commands, rounds=5):
    """Each command's median time and largest peak, taking turns so that drift hits all alike."""
    costs = {name: [] for name in commands}
    for _ in range(rounds):
        for name, command in commands.items():
            costs[name].append(cost_of(command))
    summary = {
        name: Cost(statistics.median(it.seconds for it in all_), max(it.megabytes for it in all_))
        for name, all_ in costs.items()
    }
    for name, cost in summary.items():
        print(f"{name:<44}{cost.seconds:8.2f} s{cost.megabytes:8.0f} MB")
    return summary


def _warm_the_cache(command):
    """So that no command pays for the disk on behalf of the next."""
    for path in command[1:]:
        if isinstance(path, Path) and path.is_file():
            with path.open("rb") as file:
                while file.read(1 << 20):
                    pass


def require_shared():
    if not SHARED.is_dir():
        print("skipped: the public traces are not at ../shared")
        sys.exit(0)


def big_trace(copies=10):
    """A real ResNet trace, repeated. Ten copies make 260 MB."""
    path = SCRATCH / f"resnet-x{copies}.json"
    require_shared()
    if not path.exists():
        SCRATCH.mkdir(parents=True, exist_ok=True)
        tool, source = SHARED / "tools/big_trace.py", SHARED / "traces/param/resnet.json.gz"
        draft = path.with_suffix(".part")
        subprocess.run([sys.executable, tool, source, str(copies), draft], check=True)
        draft.rename(path)
    return path


def peer_python(name, *requirements):
    """A Python with a peer installed, apart from truelap's own environment."""
    folder = SCRATCH / name
    python, ready = folder / "bin/python", folder / ".ready"
    if not ready.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-qq", *requirements], check=True)
        ready.touch()
    return python


class Targets:
    """Prints each figure beside its target. `finish` exits 1 if any was missed."""

    def __init__(self):
        self.missed = False

    def at_most(self, what, value, limit):
        self._judge(what, value, f"at most {limit:g}", value <= limit)

    def at_least(self, what, value, limit):
        self._judge(what, value, f"at least {limit:g}", value >= limit)

    def finish(self):
        sys.exit(int(self.missed))

    def _judge(self, what, value, target, met):
        self.missed |= not met
        print(f"{'met   ' if met else 'MISSED'} {what}: {value:.3g} ({target})")
