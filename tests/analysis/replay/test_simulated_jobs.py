"""Predictions from one run of a random job, against a second run of the changed job."""

import pytest

import truelap
from support.job_simulator import random_job, run
from support.traces import US
from truelap.analysis.replay.baseline import replay_with
from truelap.analysis.replay.change import Change

SEEDS = range(30)
CHANGES = [
    {"scale": {"aten::mm": 0.25}},
    {"scale": {"aten::relu": 3, "aten::softmax": 0.5}},
    {"remove": ("waits",)},
    {"remove": ("input",)},
    {"remove": ("launches",)},
    {"remove": ("communication",)},
    {"scale": {"aten::mm": 0.5}, "remove": ("waits", "input")},
]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_prediction_is_within_five_percent_of_the_changed_job(seed, tmp_path):
    job = random_job(seed)
    first = run(job)
    profile = truelap.load(first.write(tmp_path))
    data = profile.what_if(**CHANGES[-1]).to_dict()
    assert data["measured_ns"] == pytest.approx(first.step_us * US, rel=0.01)
    assert data["replayed_ns"] == pytest.approx(data["measured_ns"], rel=0.02)
    assert data["predicted_ns"] == pytest.approx(run(job, **CHANGES[-1]).step_us * US, rel=0.05)
    for change in CHANGES[:-1]:
        pace, *_ = replay_with(profile._analysis, Change(**change))
        assert pace.ns == pytest.approx(run(job, **change).step_us * US, rel=0.05), change
    assert profile.critical_path()["ns"].sum() == pytest.approx(
        profile.to_dict()["wall_ns"], rel=0.005
    )


def test_the_seeds_cover_ranks_records_and_a_full_queue():
    jobs = [random_job(seed) for seed in SEEDS]
    kinds = {(job.ranks > 1, job.records, run(job).held_launches > 0) for job in jobs}
    assert all({kind[place] for kind in kinds} == {True, False} for place in range(3))
