from truelap.capture.windows.steps import StepCounter


def test_a_second_optimiser_adds_no_steps_until_it_is_alone():
    first, second, counter = set(), set(), StepCounter()
    ended = [counter.end_step(it) for it in (first, second, first, second, second, second)]
    assert [step and step.number for step in ended] == [0, None, 1, None, 2, 3]
