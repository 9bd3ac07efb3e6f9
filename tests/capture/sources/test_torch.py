import sys

import pytest
import torch

import truelap
from support.programs import cli, execute, profiled, script
from support.traces import assert_balanced, by_name, note_kinds


def calls(profile, name="aten::mm"):
    rows = profile["ops"] if isinstance(profile, dict) else profile.ops()
    return by_name(rows).get(name, {"calls": 0})["calls"]


def multiply(times=1):
    for _ in range(times):
        torch.ones(4, 8) @ torch.ones(8, 2)


def test_an_unchanged_program_with_threads_settings_and_an_exception(tmp_path):
    source = """
        import os, sys, threading, torch
        assert "torch._inductor.config" not in sys.modules
        os.environ["TORCHINDUCTOR_MAX_AUTOTUNE"] = "1"
        x = torch.ones(30, 20)
        thread = threading.Thread(target=lambda: x @ x.T)
        thread.start(); thread.join()
        x.T @ x
        import torch._inductor.config
        raise ValueError(torch._inductor.config.max_autotune)
    """
    data, errors = profiled(tmp_path, source, "--by", "shape", "-o", "run.truelap", status=1)
    assert errors.startswith("Traceback")
    assert errors.endswith("ValueError: True\n")
    assert {row["shape"] for row in data["shapes"] if row["name"] == "aten::mm"} == {
        "[[30, 20], [20, 30]]",
        "[[20, 30], [30, 20]]",
    }
    assert_balanced(data)
    assert truelap.load(tmp_path / "run.truelap").to_dict(by="shape") == data


def test_the_programs_own_profiler_works_even_inside_an_open_annotation(tmp_path, monkeypatch):
    monkeypatch.setenv("MALLOC_PERTURB_", "165")  # makes a write to freed memory crash
    source = """
        import torch
        x = torch.ones(3, 3)
        own = torch.profiler.profile()
        with torch.profiler.record_function("setup"):
            x @ x
            own.start()
        x + x
        own.stop()
        print([event.name for event in own.events()])
    """
    data, output = profiled(tmp_path, source)
    assert "['aten::add']" in output
    assert calls(data) == 1
    assert [note["kind"] for note in data["notes"]] == ["own-profiler"]


def test_torch_first_imported_on_a_thread_that_then_ends(tmp_path):
    source = """
        import threading
        thread = threading.Thread(target=lambda: __import__("torch"))
        thread.start(); thread.join()
        import torch
        torch.ones(3, 3) @ torch.ones(3, 3)
    """
    data, errors = profiled(tmp_path, source)
    assert (calls(data), errors) == (1, "")


def test_forked_workers_and_a_block_inside_a_run(tmp_path):
    source = """
        import torch, truelap
        for x in torch.utils.data.DataLoader(torch.ones(4, 3), batch_size=2, num_workers=1):
            x @ x.T
        with truelap.profile(quiet=True) as inner:
            x @ x.T
        x @ x.T
        print("inner", inner.ops().filter(name="aten::mm")["calls"].item())
    """
    data, output = profiled(tmp_path, source)
    assert (calls(data), output) == (4, "inner 1\n")
    assert_balanced(data)


def test_a_block_reports_even_if_it_raises_and_undoes_its_patches(capsys):
    before = (torch.autograd.profiler._prepare_profiler, list(sys.meta_path))
    with pytest.raises(KeyError), truelap.profile(top=0) as profile:  # noqa: PT012
        multiply(3)
        raise KeyError
    assert calls(profile) == 3
    assert "aten::mm" in capsys.readouterr().out
    assert (torch.autograd.profiler._prepare_profiler, sys.meta_path) == before
    assert not torch.autograd._profiler_enabled()


def test_a_block_inside_the_programs_profiler_leaves_it_alone():
    with torch.profiler.profile() as own, truelap.profile(quiet=True) as profile:
        multiply()
    assert "aten::mm" in [event.name for event in own.events()]
    assert note_kinds(profile) == ["own-profiler"]


def test_a_profile_cannot_be_read_while_it_records():
    with truelap.profile(quiet=True) as profile, pytest.raises(truelap.TruelapError, match="after"):
        profile.ops()


def test_a_fault_in_truelap_costs_one_warning_and_a_note(monkeypatch, capsys):
    monkeypatch.setattr("truelap.capture.sources.kineto._profiler_config", lambda *_: 1 / 0)
    with truelap.profile(quiet=True) as profile:
        multiply()
    assert note_kinds(profile) == ["source-failed"]
    assert capsys.readouterr().err.count("truelap: warning") == 1


def test_a_kept_run_folder_can_be_reported_again(tmp_path):
    with truelap.profile(quiet=True, run_dir=tmp_path) as profile:
        multiply()
    assert cli("report", tmp_path).stdout == str(profile)


def test_with_a_gpu_asleep_the_start_waits_for_the_program(tmp_path):
    """A stand-in for the GPU: only the question of whether one is asleep is answered for it."""
    source = """
        import truelap
        from truelap.capture.sources.torch import TorchSource
        def asleep(self):
            self.module._C._cuda_getDeviceCount = lambda: 0
            return True
        TorchSource._gpu_is_uninitialised = asleep
        with truelap.profile(quiet=True) as profile:
            import torch
            print(torch.autograd.profiler._is_profiler_enabled)
            torch.nn.Linear(2, 2)(torch.ones(1, 2))
        hooks = torch.nn.modules.module._global_forward_pre_hooks
        print("aten::addmm" in profile.ops()["name"], len(hooks))
    """
    assert execute(sys.executable, script(tmp_path, source)).stdout == "False\nTrue 0\n"


@pytest.mark.gpu
def test_on_a_gpu_one_hot_is_cleared(tmp_path):
    source = """
        import torch
        x, labels = torch.ones(8192, 8192, device="cuda"), torch.arange(128, device="cuda")
        for _ in range(10):
            for _ in range(5):
                x @ x
            torch.nn.functional.one_hot(labels)
    """
    data, _ = profiled(tmp_path, source)
    wait = data["waits"][0]
    assert (wait["stack"][0], wait["on"][0]["op"]) == ("aten::one_hot", "aten::mm")
