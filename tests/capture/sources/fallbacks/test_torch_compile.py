import time

import pytest
import torch

import truelap
from support.fallbacks import by_name, counts, here, total_ns
from support.programs import profiled

x = torch.ones(4)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def compiled(function, backend="eager", **options):
    return torch.compile(function, backend=backend, **options)


def recording():
    return truelap.profile(only="fallbacks", quiet=True)


def whole(x):
    return x.sin() + 1


BREAK_LINE = here(4)


def branching(x):
    if x.sum() > 0:
        return x + 1
    return x - 1


def test_whole_graphs_are_accelerated_and_compiling_is_kept_apart():
    function, module = compiled(whole, fullgraph=True), compiled(torch.nn.Linear(4, 4))
    with recording() as p:
        start = time.perf_counter_ns()
        for _ in range(3):
            assert torch.equal(function(x), whole(x))
            module(x)
        elapsed = time.perf_counter_ns() - start
    assert counts(p) == {"whole": (3, 0), "Linear.forward": (3, 0)}
    assert by_name(p)["whole"]["compile_ns"] > by_name(p)["whole"]["accelerated_ns"]
    assert elapsed / 2 < total_ns(p) < elapsed
    p.assert_no_fallback()


@pytest.mark.parametrize("warm", [False, True])
def test_a_graph_break_has_its_reason_and_line_even_if_it_predates_the_profile(warm):
    function = compiled(branching)
    if warm:
        function(x)
    with recording() as p:
        function(x)
        function(x)
    assert counts(p) == {"branching": (0, 2)}
    cause = by_name(p)["branching"]["causes"][0]
    assert (cause["kind"], cause["source"], cause["count"]) == ("graph break", BREAK_LINE, 1)
    with pytest.raises(AssertionError, match="graph break: Data-dependent branching"):
        p.assert_no_fallback()


def test_only_the_calls_that_meet_a_break_fall_back():
    def sometimes(x, split):
        x = x + 1
        if split:
            torch._dynamo.graph_break()
        return x * 2

    function = compiled(sometimes)
    with recording() as p:
        for split in (True, False, False):
            function(x, split)
    assert counts(p) == {"sometimes": (2, 1)}


def test_a_break_in_a_loop_leaves_the_function_eager_around_compiled_helpers():
    def looping(x):
        for _ in range(2):
            x = whole(x)
            if x.sum() > 0:
                x = x * 2
        return x

    with recording() as p:
        compiled(looping)(x)
    assert counts(p) == {"looping": (0, 1)}
    assert by_name(p)["looping"]["causes"][0]["source"] == here(-7)


def test_recompiles_pass_the_gate_until_the_limit_makes_calls_eager():
    function = compiled(whole, dynamic=False)
    with torch._dynamo.config.patch(recompile_limit=2):
        with recording() as early:
            function(torch.ones(1))
            function(torch.ones(2))
        [cause] = by_name(early)["whole"]["causes"]
        assert (cause["kind"], cause["source"]) == ("recompile", here(-2))
        with recording() as late:
            for size in (1, 3, 4):
                function(torch.ones(size))
    assert "size mismatch" in cause["reason"]
    assert by_name(early)["whole"]["recompile_ns"] == cause["ns"] > 0
    early.assert_no_fallback()
    assert counts(late) == {"whole": (1, 2)}
    assert "recompile limit" in by_name(late)["whole"]["reasons"][0]


def test_a_failed_backend_and_a_stance_are_reasons_to_run_eagerly():
    def broken(graph, inputs):
        raise RuntimeError("no such kernel")

    with recording() as p:
        with torch.compiler.set_stance("force_eager"):
            compiled(branching)(x)
        with torch._dynamo.config.patch(suppress_errors=True):
            compiled(whole, broken)(x)
    assert "no such kernel" in by_name(p)["whole"]["reasons"][0]
    assert "force_eager" in by_name(p)["branching"]["reasons"][0]


def test_errors_read_as_without_truelap():
    def message():
        with pytest.raises(torch._dynamo.exc.Unsupported) as caught:
            compiled(branching, fullgraph=True)(x)
        return str(caught.value)

    expected = message()
    with recording() as p:
        assert message() == expected
    assert counts(p) == {"branching": (0, 0)}


def test_reporting_from_compiled_code_breaks_no_graph():
    def reporting(x):
        with truelap.accelerated("mylib", "double"):
            return x * 2

    assert truelap.accelerated
    with recording() as p:
        compiled(reporting, fullgraph=True)(x)
    assert counts(p) == {"reporting": (1, 0)}


def test_without_the_switches_breaks_are_still_found(monkeypatch):
    monkeypatch.setattr("truelap.capture.sources.fallbacks.torch_compile._SWITCHES", ("_renamed",))
    with recording() as p:
        compiled(branching)(x)
    assert by_name(p)["branching"]["graph_breaks"] == 1
    assert [note["kind"] for note in p.to_dict()["notes"]] == ["hook-changed"]
    with pytest.raises(AssertionError):
        p.assert_no_fallback()


def test_it_works_beside_operators_and_leaves_dynamos_import_to_the_program(tmp_path):
    program = """
        import sys, torch
        assert "torch._dynamo" not in sys.modules

        @torch.compile(backend="aot_eager")
        def step(x):
            print(end="")
            return x @ x

        step(torch.ones(8, 8, requires_grad=True)).sum().backward()
    """
    data, logged = profiled(tmp_path, program)
    assert counts(data) == {"step": (0, 1)}
    assert "aten::mm" in {op["name"] for op in data["ops"]}
    assert "truelap" not in logged.replace(str(tmp_path), "")
