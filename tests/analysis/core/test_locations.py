from support.traces import Trace, micros


def with_stacks():
    trace = Trace().add("python_function", "train.py(7): step", 0, 100)
    trace.add("python_function", "nn.Module: Linear_0", 5, 95)
    trace.add("python_function", "torch/nn/modules/linear.py(114): forward", 10, 90)
    trace.op("aten::view", 15, 20, **{"Sequence number": 3, "Fwd thread id": 0})
    trace.op("aten::mm", 20, 80, **{"Sequence number": 3, "Fwd thread id": 0})
    trace.add("python_function", "train.py(20): learn", 100, 500)
    backward = {"Sequence number": 3, "Fwd thread id": 1, "tid": 2}
    trace.op("autograd::engine::evaluate_function: MmBackward0", 110, 300, **backward)
    trace.op("torch::autograd::AccumulateGrad", 300, 330, tid=2)
    return trace.launch("aten::mm", 120, (200, 490), tid=2).sync("aten::item", 400, 500).load()


def test_backward_operators_go_to_their_forward_line_and_module():
    profile = with_stacks()
    assert micros(profile, by="line") == {
        "train.py:7": 85 + 190 + 90,
        "[waiting for backward]": 220,
        "train.py:20": 10 + 30 + 70 + 10,
    }
    assert micros(profile, "device_ns", by="module") == {"Linear_0": 290}
    assert profile.waits()["source"].to_list() == ["train.py:20"]


def test_the_stacks_of_2021_give_the_nearest_line_outside_installed_packages():
    stack = "/env/lib/python3.7/site-packages/lib/x.py(5): f;train.py(54): <module>"
    assert micros(Trace().op("aten::mm", 0, 9, **{"Call stack": stack}).load(), by="line") == {
        "train.py:54": 9
    }


def test_without_stacks_the_report_says_how_to_get_them():
    [note] = Trace().op("aten::mm", 0, 9).load().to_dict(by="line")["notes"]
    assert "--lines" in note["message"]
