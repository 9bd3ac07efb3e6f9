import contextlib
import warnings

import pytest
import torch

import truelap
from support.sync_patterns import NO_SYNCS, SYNCS, UPLOADS, namespace

modes = pytest.mark.parametrize("mode", [contextlib.nullcontext, torch.inference_mode])


def twice(statement, mode=contextlib.nullcontext):
    """The calls that sync when a statement runs in a loop, and how often."""
    code = compile(statement, "pattern.py", "exec")
    with truelap.find_syncs() as found, mode():
        operands = namespace()
        for _ in range(2):
            exec(code, operands)
    data = found.to_dict()
    assert [note for note in data["notes"] if note["kind"] != "prediction"] == []
    assert all(row["source"] == "pattern.py:1" and row["advice"] for row in data["syncs"])
    return [(row["op"], row["count"]) for row in data["syncs"]]


@modes
@pytest.mark.parametrize(("statement", "op"), (SYNCS | UPLOADS).items())
def test_a_sync_is_counted_once_each_time(statement, op, mode):
    assert twice(statement, mode) == [(op, 2)]


@modes
@pytest.mark.parametrize("statement", NO_SYNCS)
def test_no_false_alarm(statement, mode):
    assert twice(statement, mode) == []


@pytest.mark.parametrize("statement", UPLOADS)
def test_an_upload_outside_a_loop_is_only_noted(statement):
    with truelap.find_syncs() as found:
        exec(compile(statement, "pattern.py", "exec"), namespace())
    data = found.to_dict()
    assert data["syncs"] == []
    assert any(it["kind"] == "set-up" and "pattern.py:1" in it["message"] for it in data["notes"])


@pytest.mark.gpu
@pytest.mark.parametrize("statement", [*SYNCS, *UPLOADS, *NO_SYNCS])
def test_the_rules_agree_with_cuda(statement):
    exec(statement, namespace())  # A library's first call may wait while it sets itself up.
    torch.cuda.synchronize()
    operands, earlier_work = namespace(), torch.cuda.Event()
    torch.cuda._sleep(500_000_000)  # In cycles: a quarter of a second or more.
    earlier_work.record()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            exec(statement, operands)
            # The debug mode sees only PyTorch's own waits. `unique(dim=0)` waits inside Thrust.
            outlasted_earlier_work = earlier_work.query()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    torch.cuda.synchronize()
    warned = any("called a synchronizing" in str(warning.message) for warning in caught)
    waited = warned or outlasted_earlier_work
    assert waited == bool(twice(statement)) == (statement not in NO_SYNCS)
