"""Predictions against what really happened: on public traces, and on programs run both ways."""

import subprocess
import sys
from pathlib import Path

from harness import SCRATCH, SHARED, TRUELAP, Targets, big_trace, require_shared, side_by_side

import truelap

PROGRAMS = Path(__file__).parent / "programs"
PAIRS = [
    ("samples/pairs/graph_whole_step/before", "samples/pairs/graph_whole_step/after", "launches"),
    ("samples/pairs/graph_no_gain/before", "samples/pairs/graph_no_gain/after", "launches"),
    ("traces/kineto/resnet50_2021_06_workers0", "traces/kineto/resnet50_2021_06_workers4", "input"),
]
LIVE = {
    "jax_read_back.py": {"remove": ["waits"]},
    "slow_loader.py": {"remove": ["input"]},
    "faster_function.py": {"scale": {"features": 0.5}},
}
TIME_THE_ANALYSIS = """
import sys, time, truelap
from truelap.analysis.findings import FINDING_LIST, finding
from truelap.analysis.replay.critical_path import PATH_TIMES
from truelap.analysis.tables import budget, devices, threads

def timed(function):
    def run(*arguments):
        global spent
        start = time.perf_counter()
        result = function(*arguments)
        spent += time.perf_counter() - start
        return result
    return run

spent, analysis = 0, truelap.load(sys.argv[1])._analysis
analysis[threads.WALL], analysis[devices.WORK_CLASSES], analysis.attribution.steps
for table in (budget.BUDGET, budget.STEADY_TIMES, PATH_TIMES):
    timed(analysis.__getitem__)(table)
finding.Finding.with_gain = timed(finding.Finding.with_gain)
analysis[FINDING_LIST]
print(spent)
"""


def judge(name, before, after, change, limit):
    predicted = before.what_if(**change).to_dict()
    old, new = predicted["measured_ns"], predicted["predicted_ns"]
    real = after.what_if(remove=["input"]).to_dict()["measured_ns"]
    print(f"{name}: {old / 1e6:.3f} ms, predicted {new / 1e6:.3f} ms, then {real / 1e6:.3f} ms")
    targets.at_most("error", abs(new / real - 1), limit)


def record(program, variant):
    saved = SCRATCH / f"{variant}.truelap"
    command = [*TRUELAP, "run", "-o", saved, PROGRAMS / program, variant]
    subprocess.run(command, check=True, capture_output=True)
    return truelap.load(saved)


require_shared()
SCRATCH.mkdir(parents=True, exist_ok=True)
targets = Targets()

errors = {}
files = [path for top in ("traces", "samples") for path in (SHARED / top).rglob("*.json.gz")]
files = [path for path in files if not {"rocprof", "memory"} & set(path.parts)]
for path in [*files, *SHARED.rglob("*.xplane.pb"), SHARED / "traces/param/dlrm_8rank"]:
    data = truelap.load(path).what_if(remove=["input"]).to_dict()
    errors[path] = abs(data["replayed_ns"] / data["measured_ns"] - 1)
targets.at_most(f"worst error of a replay, on {len(errors)} recordings", max(errors.values()), 0.02)

for before, after, removed in PAIRS:
    profiles = (truelap.load(SHARED / f"{name}.json.gz") for name in (before, after))
    judge(f"{before} without {removed}", *profiles, {"remove": [removed]}, 0.1)
for program, change in LIVE.items():
    judge(program, record(program, "before"), record(program, "after"), change, 0.15)

trace = big_trace()
[report] = side_by_side({"truelap report": [*TRUELAP, "report", trace]}).values()
timing = [sys.executable, "-c", TIME_THE_ANALYSIS, trace]
added = sorted(float(subprocess.check_output(timing)) for _ in range(5))[2]
targets.at_most("time added by budget, path and gains", added / (report.seconds - added), 0.15)
targets.finish()
