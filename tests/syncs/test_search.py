"""`find_syncs()`: what counts, what is accepted, and what is left behind."""

import inspect
import itertools
import os
import threading
from collections import deque

import pytest
import torch
from torch import nn

import truelap
from truelap.errors import TruelapWarning
from truelap.syncs import rules

no_gpu = pytest.mark.skipif(torch.cuda.device_count() > 0, reason="nothing is faked on a GPU")


def counts(found):
    return [(row["op"], row["count"]) for row in found.to_dict()["syncs"]]


def train(device, make_optimizer):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Dropout(), nn.Linear(8, 1))
    optimizer = make_optimizer(model.to(device).parameters())
    rows = torch.utils.data.TensorDataset(torch.randn(12, 4))
    for (x,) in torch.utils.data.DataLoader(rows, 4, shuffle=True, pin_memory=device == "cuda"):
        optimizer.zero_grad()
        model(x.to(device, non_blocking=True)).square().mean().backward()
        nn.utils.clip_grad_norm_(model.parameters(), 0.1)
        optimizer.step()
    return nn.utils.parameters_to_vector(model.parameters())


@no_gpu
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in ("Adam", "AdamW", "RMSprop", "Adagrad", "NAdam", "RAdam")),
        ("SGD", {"momentum": 0.9}),
        ("AdamW", {"fused": True}),
        ("Adam", {"foreach": False}),
    ],
)
def test_a_clean_loop_raises_no_alarm_and_computes_the_same(name, options):
    def make_optimizer(parameters):
        return getattr(torch.optim, name)(parameters, lr=0.01, **options)

    with truelap.find_syncs() as found:
        weights = train("cuda", make_optimizer)
    found.assert_none()
    assert torch.equal(weights, train("cpu", make_optimizer))


def test_the_gate_names_each_line_and_counts_each_repeat():
    with truelap.find_syncs() as found:
        for value in torch.ones(3, device="cuda"):
            line = value.item() and inspect.currentframe().f_lineno
    found.assert_at_most(3)
    with pytest.raises(AssertionError, match="3 syncs, and the limit is 2"):
        found.assert_at_most(2)
    with pytest.raises(AssertionError, match=rf"test_search.py:{line}: item, 3 times"):
        found.assert_none()


def test_a_comment_accepts_its_own_statement_only():
    with truelap.find_syncs() as found:
        x = torch.ones(2, device="cuda")
        x.cpu()  # truelap: ok
        print(
            x.tolist(),
        )  # truelap: ok, for the log
        # truelap: ok
        print(x.nonzero().shape, "# truelap: ok")
        if x.any():  # truelap: ok
            x.unique()
    assert counts(found) == [("nonzero", 1), ("unique", 1)]
    assert [row["op"] for row in found.to_dict()["accepted"]] == ["cpu", "tolist", "bool"]


def test_a_remedy_is_spelt_out_once():
    with truelap.find_syncs() as found:
        x = torch.ones(2, device="cuda")
        x.cpu()
        x.tolist()
    report = found.render()
    assert (report.count("Copies to the host"), report.count("Same remedy as cpu at")) == (1, 1)


def test_host_work_alone_is_not_a_clean_bill():
    with truelap.find_syncs() as found:
        torch.ones(3).sum().item()
    assert str(found).startswith("Nothing was checked")
    with pytest.warns(TruelapWarning, match="choose the device inside the block"):
        found.assert_none()


def test_set_up_is_no_loop_and_nor_is_a_loop_around_the_search():
    for _ in range(2):
        with truelap.find_syncs() as found:
            model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).cuda()
            model.load_state_dict(nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2)).state_dict())
            batch = {name: torch.ones(2).cuda() for name in "xy"}
            model(batch["x"])
        assert counts(found) == []


def test_uploads_count_in_a_loop_that_is_not_the_users():
    def step(x):
        return x.cuda() * 2

    with truelap.find_syncs() as found:
        deque(map(step, itertools.repeat(torch.ones(2), 4)))
    assert counts(found) == [("cuda", 4)]


def test_a_transfer_is_a_copy():
    with truelap.find_syncs():
        host = torch.zeros(2)
        there = host.cuda().add_(1)
        back = there.cpu().add_(1)
        shared = torch.as_tensor(host.numpy(), device="cuda").add_(5)
        assert [it.device.type for it in (host, there, back, shared)] == ["cpu", "cuda"] * 2
        assert [it.tolist()[0] for it in (host, there, back, shared)] == [0, 1, 2, 5]


def test_a_gradient_is_where_its_tensor_is():
    with truelap.find_syncs() as found:
        host, there = (torch.ones(2, device=it, requires_grad=True) for it in ("cpu", "cuda"))
        (host.cuda() * there).sum().backward()
        host.grad.tolist()
        there.grad.norm().item()
    assert counts(found) == [("item", 1)]


@pytest.mark.parametrize(
    "backward",
    [
        lambda loss, x: loss.backward(),
        lambda loss, x: torch.autograd.backward(loss),
        lambda loss, x: torch.autograd.grad(loss, x),
    ],
)
def test_backward_is_watched(backward):
    with truelap.find_syncs() as found:
        x = torch.ones(2, device="cuda", requires_grad=True)
        x.register_hook(lambda grad: print(grad.tolist()))
        backward(x[x > 0].sum(), x)
    assert counts(found) == [("index", 1), ("backward", 1), ("tolist", 1)]


def test_a_default_device_is_followed():
    with truelap.find_syncs() as found:
        with torch.device("cuda"):
            model, host = nn.Linear(2, 2), torch.ones(1, device="cpu")
        model.bias.tolist(), host.item(), torch.ones(1).item()
    assert counts(found) == [("tolist", 1)]


def test_a_thread_is_followed():
    with truelap.find_syncs() as found:
        thread = threading.Thread(target=lambda: torch.ones(1, device="cuda").item())
        thread.start()
        thread.join()
    assert counts(found) == [("item", 1)]


def test_lazy_modules_function_transforms_and_control_flow_stay_on_the_gpu():
    with truelap.find_syncs() as found:
        x = nn.LazyLinear(2).cuda()(torch.ones(3, 2, device="cuda")).detach()
        x = torch.vmap(lambda row: row + torch.ones(2, device=row.device))(x)
        assert torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).is_cuda
    assert "unjudged" not in [note["kind"] for note in found.to_dict()["notes"]]


def test_data_parallel_runs():
    with truelap.find_syncs() as found:
        nn.DataParallel(nn.Linear(2, 1)).cuda()(torch.ones(4, 2)).sum().item()
    assert counts(found) == [("item", 1)]


def test_searches_nest_and_a_tensor_stays_on_the_gpu_between_them():
    with truelap.find_syncs():
        x = torch.ones(1).cuda()
    with truelap.find_syncs() as outer:
        with truelap.find_syncs() as inner:
            x.item()
        x.tolist()
    assert (counts(inner), counts(outer)) == ([("item", 1)], [("item", 1), ("tolist", 1)])


@no_gpu
@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: torch.cuda.CUDAGraph(), "torch.cuda.CUDAGraph"),
        (lambda: torch.cuda.memory_snapshot(), "torch.cuda.memory_snapshot"),
        (lambda: torch.UntypedStorage(1).cuda(), "StorageBase.cuda"),
        (lambda: torch.distributed.init_process_group("nccl"), "init_process_group with NCCL"),
        (lambda: torch.set_default_tensor_type(torch.cuda.FloatTensor), "with a CUDA type"),
    ],
)
def test_a_call_with_no_stand_in_is_refused_by_name(call, name):
    with pytest.raises(truelap.TruelapError, match=f"{name} needs a real"), truelap.find_syncs():
        call()


@no_gpu
def test_nothing_is_faked_where_there_is_a_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    generator = torch.Generator
    with truelap.find_syncs() as found:
        assert (torch.cuda.is_available(), torch.Generator) == (False, generator)
        torch.ones(1, requires_grad=True).sum().backward()
    data = found.to_dict()
    assert (data["predicted"], [note["kind"] for note in data["notes"]]) == (False, ["no-device"])


def test_a_fault_in_a_rule_does_not_stop_the_program(monkeypatch):
    monkeypatch.setattr(rules, "of_operator", lambda *args: 1 / 0)
    with truelap.find_syncs() as found:
        assert (torch.ones(1, device="cuda") + 1).item() == 2
    assert "ZeroDivisionError" in found.to_dict()["notes"][-1]["message"]


def test_everything_is_put_back_even_after_an_exception():
    def state():
        owners = (torch.cuda, torch.accelerator, torch.serialization, threading.Thread)
        return (
            [{name: it for name, it in vars(owner).items() if callable(it)} for owner in owners],
            (torch.Generator, torch.autograd._engine_run_backward, torch.cuda.Event.synchronize),
            dict(os.environ),
            (torch._C._len_torch_dispatch_stack(), torch._C._len_torch_function_stack()),
        )

    with truelap.find_syncs():
        pass
    before = state()
    with pytest.raises(KeyError), truelap.find_syncs():
        raise KeyError
    assert state() == before


def test_a_function_first_called_in_a_search_is_compiled_afterwards():
    graphs = []

    @torch.compile(backend=lambda graph, inputs: graphs.append(graph) or graph)
    def double(x):
        return x * 2

    with truelap.find_syncs() as found:
        double(torch.ones(2, device="cuda")).tolist()
    assert (counts(found), graphs) == ([("tolist", 1)], [])
    assert double(torch.ones(2)).tolist() == [2, 2]
    assert len(graphs) == 1


@no_gpu
def test_the_report_says_that_it_predicts_and_fits_a_terminal():
    with truelap.find_syncs() as found:
        torch.ones(1, device="cuda").item()
    report = found.render()
    assert report.startswith("1 line would make the host wait for the GPU, 1 time in all.")
    assert 'torch.ones(1, device="cuda").item()' in report
    assert "This is a prediction" in report
    assert max(map(len, report.splitlines())) <= 80
