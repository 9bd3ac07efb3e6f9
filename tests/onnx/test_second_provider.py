"""Fallbacks on a real second provider: WebGPU, on a software adapter."""

import json
import sys

import truelap
from support.onnx_models import (
    CPU,
    WEBGPU,
    by_name,
    mlp,
    notes_of,
    saved,
    split,
    webgpu_environment,
)
from support.programs import cli, execute, script
from truelap.capture.sources.ort.explain import reasons_in

REASON = "webgpu kernel not found in registries for Op type: Normalizer"
PROGRAM = """\
    import numpy as np, onnxruntime as ort, onnxruntime_ep_webgpu as plugin
    ort.register_execution_provider_library("webgpu", plugin.get_library_path())
    options = ort.SessionOptions()
    options.add_provider_for_devices([d for d in ort.get_ep_devices() if "Web" in d.ep_name], {})
    session = ort.InferenceSession("model.onnx", options)
    for _ in range(3):
        print("sum", session.run(None, {"x": np.ones((4, 128), np.float32)})[0].sum())
"""


def check_fallbacks(data, runs):
    rows = by_name(data["fallbacks"])
    assert {name for name, row in rows.items() if row["fallback_calls"]} == {"Normalizer"}
    assert (rows["Normalizer"]["fallback_calls"], rows["Relu"]["accelerated_calls"]) == (runs, runs)
    assert rows["Normalizer"]["reasons"] == [REASON]
    assert 0 < rows["Normalizer"]["copy_ns"] < rows["Normalizer"]["fallback_ns"]
    assert "shape bookkeeping" in rows["Concat"]["reasons"][0]
    assert not [name for name in rows if name.startswith("Memcpy")]


def test_truelap_onnx_and_its_gate(tmp_path):
    flags = ["--provider", "webgpu", "--runs", "4", "--format", "json", "--fail-on-fallback"]
    done = cli("onnx", saved(tmp_path, split()), *flags, env=webgpu_environment())
    assert done.returncode == 3, done.stderr
    assert REASON in done.stderr
    data = json.loads(done.stdout)
    check_fallbacks(data, data["onnx"]["profiled_runs"])
    assert (data["onnx"]["providers"], data["onnx"]["io_binding"]) == ([WEBGPU, CPU], True)
    assert "enqueue-only" in notes_of(data)


def test_a_providers_options_reach_it(tmp_path):
    flags = ["--provider", "webgpu:forceCpuNodeNames=scale", "--runs", "2", "--format", "json"]
    done = cli("onnx", saved(tmp_path, mlp()), *flags, env=webgpu_environment())
    [reason] = by_name(json.loads(done.stdout)["fallbacks"])["Softmax"]["reasons"]
    assert "options force it" in reason


def test_live_with_the_same_results_and_nothing_more_logged(tmp_path):
    saved(tmp_path, split())
    options = {"cwd": tmp_path, "env": webgpu_environment()}
    plain = execute(sys.executable, script(tmp_path, PROGRAM), **options)
    done = cli("run", "--quiet", "-o", "report.json", "program.py", **options)
    assert done.stdout == plain.stdout != ""
    assert len(done.stderr.splitlines()) == len(plain.stderr.splitlines())
    data = json.loads((tmp_path / "report.json").read_text())
    check_fallbacks(data, 3)
    assert by_name(data["fallbacks"])["Normalizer"]["causes"][0]["source"].endswith("program.py:5")


def test_only_fallbacks_counts_a_long_run_to_its_end_and_verbose_speaks_first(tmp_path):
    saved(tmp_path, split())
    flags = ["--only", "fallbacks", "-v", "--format", "json"]
    program = script(tmp_path, PROGRAM.replace("range(3)", "range(150)"))
    done = cli("run", *flags, program, cwd=tmp_path, env=webgpu_environment())
    data = json.loads(done.stdout)
    check_fallbacks(data, 150)
    assert "timed whole" in notes_of(data)["estimated"]
    assert data["ops"] == []
    assert done.stderr.index(REASON) < done.stderr.index("sum")


def test_a_killed_server_has_left_its_fallbacks(tmp_path):
    saved(tmp_path, split())
    wait_then_die = """\
    import glob, os, time
    while not any("Normalizer" in open(it).read() for it in glob.glob("runs/*/*/journal.jsonl")):
        time.sleep(0.1)
    os.kill(os.getpid(), 9)
    """
    program = script(tmp_path, PROGRAM + wait_then_die)
    flags = ["--only", "fallbacks", "--run-dir", "runs", "--quiet"]
    cli("run", *flags, program, cwd=tmp_path, env=webgpu_environment())
    data = truelap.load(tmp_path / "runs").to_dict()
    check_fallbacks(data, 3)
    assert "cut-short" in notes_of(data)


def test_the_workers_of_a_pool_report_before_they_are_killed(tmp_path):
    saved(tmp_path, split())
    script(tmp_path, PROGRAM, "work.py")
    source = """
        import multiprocessing, runpy
        def work():
            runpy.run_path("work.py")
        with multiprocessing.get_context("fork").Pool(1) as pool:
            pool.apply(work)
    """
    program = script(tmp_path, source)
    done = cli("run", "--format", "json", program, cwd=tmp_path, env=webgpu_environment())
    check_fallbacks(json.loads(done.stdout), 3)


def test_a_provider_that_fails_as_it_starts(tmp_path):
    environment = webgpu_environment() | {"VK_ICD_FILENAMES": str(tmp_path / "no-driver.json")}
    done = cli("onnx", saved(tmp_path, mlp()), "--provider", "webgpu", env=environment)
    assert done.returncode == 2
    assert "WebGpuExecutionProvider did not load: " in done.stderr
    assert "adapter" in done.stderr


def test_cudas_wording_is_understood_too():
    messages = [
        "CUDA kernel not found in registries for Op type: Unique node name: /head/Unique",
        "ORT optimization- Force fallback to CPU execution for node: /Gather_1 because the CPU "
        "execution path is deemed faster than overhead involved with execution on other EPs",
    ]
    assert reasons_in(messages) == {
        "op Unique": "CUDA kernel not found in registries for Op type: Unique",
        "node /Gather_1": "the CPU is deemed faster",
    }
