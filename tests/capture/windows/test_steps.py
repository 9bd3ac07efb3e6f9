from truelap.capture.windows.steps import Step, StepCounter, StepTimes


def test_a_second_optimiser_adds_no_steps_until_it_is_alone():
    first, second, counter = set(), set(), StepCounter()
    ended = [counter.end_step(it) for it in (first, second, first, second, second, second)]
    assert [step and step.number for step in ended] == [0, None, 1, None, 2, 3]


def test_the_times_of_any_number_of_steps_fit_in_a_thousand_runs():
    times = StepTimes()
    for number in range(20_000):
        times.add(Step(number, 0, 7 if number < 90 else 5), is_recorded=number < 90)
    assert len(times.runs) <= 1024
    assert sum(run.steps for run in times.runs) == 20_000
    assert {(run.is_recorded, run.ns / run.steps) for run in times.runs} == {(True, 7), (False, 5)}
