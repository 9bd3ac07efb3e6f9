"""The example on few points. KeOps compiles each formula, so one of its back ends has to do."""

import json
import os
import sys
from importlib.util import find_spec

import pytest

from support.programs import ROOT, execute, script

PROGRAM = """
    import json
    from functools import partial

    import geomloss_sweep as example

    options = {"make": partial(example.make, points=80), "seconds_per_variant": 0.1}
    backends = ["tensorized", "multiscale"]
    example.compare_backends(["sinkhorn"], backends, trace_dir="traces", **options).save("a.json")
    json.dump(example.tune_multiscale(0.05, **options).best(), open("best.json", "w"))
"""


@pytest.mark.skipif(not find_spec("pykeops"), reason="needs geomloss and pykeops")
def test_it_gives_times_values_errors_traces_and_a_setting(tmp_path):
    path = os.pathsep.join([str(ROOT / "examples"), os.environ.get("PYTHONPATH", "")])
    environment = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
    done = execute(sys.executable, script(tmp_path, PROGRAM), cwd=tmp_path, env=environment)
    assert done.returncode == 0, done.stderr
    exact, multiscale = json.loads((tmp_path / "a.json").read_text())["variants"]
    assert 0 < multiscale["rel_error"] < 0.2
    assert multiscale["rel_error"] == pytest.approx(abs(multiscale["value"] / exact["value"] - 1))
    assert len(list((tmp_path / "traces").glob("loss=sinkhorn,backend=*.trace.json"))) == 2
    assert json.loads((tmp_path / "best.json").read_text())["rel_error"] <= 0.05
    assert "beyond the tolerance" in done.stdout
