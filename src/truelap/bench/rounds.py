"""Sampling a group in shuffled rounds, until each question about it is answered."""

import math
from collections.abc import Callable, Sequence
from itertools import count
from statistics import median

from truelap.analysis.compare.confidence import Estimate, fewest_samples, is_clear, running_median
from truelap.analysis.compare.variants import is_accurate, paired_ratio, round_ratios
from truelap.bench.stopwatch import Stopwatch
from truelap.model.trial import Trial

_CHEAP_ROUNDS = 30
"""Taken even after the answer is clear, while they cost a tenth of the budget: a tighter figure."""
_LOOK_AFTER = 1.1
_ALIKE = 2

Question = tuple[Stopwatch, Stopwatch]
"""How does the first compare with the second? Of one variant alone: how long does it take?"""


def sample_in_rounds(
    group: Sequence[Stopwatch], trial: Trial, on_sample: Callable[[], None]
) -> None:
    """Each round times, in a new random order, the variants that an open question involves."""
    _share_batches(group)
    fewest, forgiving = fewest_samples(trial.risk), fewest_samples(trial.risk, outliers=1)
    budget = trial.settings.seconds_per_variant * 1e9
    questions: list[Question] = []
    alive: list[Stopwatch] = []
    next_look = 0
    for round_ in count():
        before, alive = alive, [it for it in group if it.variant.failure is None]
        if round_ < fewest:
            due = list(alive)
        else:
            # Looking disturbs the caches, so it is done less and less often.
            if round_ >= next_look or alive != before:
                questions = [it for it in _questions(alive, trial) if _is_open(it, trial)]
                next_look = math.ceil(round_ * _LOOK_AFTER)
            affordable = (
                it
                for it in questions
                if max(one.spent_ns for one in it) < budget
                or (round_ < forgiving and _has_one_dissenter(it))
            )
            due = list(dict.fromkeys(watch for question in affordable for watch in question))
        if not due:
            return
        due[0].rig.dice.shuffle(due)
        for watch in due:
            with watch.guarded():
                watch.sample(round_)
        on_sample()


def _share_batches(group: Sequence[Stopwatch]) -> None:
    """A longer batch runs warmer, so variants of about one speed get one batch size."""
    anchors: list[Stopwatch] = []
    for watch in (it for it in group if it.variant.failure is None):
        alike = (it for it in anchors if 1 / _ALIKE < it.warm_ns / watch.warm_ns < _ALIKE)
        if anchor := next(alike, None):
            watch.variant.calls_per_sample = anchor.variant.calls_per_sample
        else:
            anchors.append(watch)


def _questions(alive: list[Stopwatch], trial: Trial) -> list[Question]:
    """Each variant against the baseline, and each candidate against the fastest of them."""
    if len(alive) <= 1:
        return [(watch, watch) for watch in alive]
    baseline, *others = alive
    questions = [(watch, baseline) for watch in others]
    if candidates := [it for it in others if is_accurate(it.variant, trial.settings.tolerance)]:
        leader = min([baseline, *candidates], key=lambda it: median(it.variant.samples.values()))
        questions += [(watch, leader) for watch in candidates if watch is not leader]
    return questions


def _has_one_dissenter(question: Question) -> bool:
    """One stall should not cost slow calls their verdict, when a few more rounds would undo it."""
    variant, other = (watch.variant for watch in question)
    slower = [ratio > 1 for ratio in round_ratios(variant, other)]
    return min(slower.count(True), slower.count(False)) == 1


def _is_open(question: Question, trial: Trial) -> bool:
    variant, other = (watch.variant for watch in question)
    sampled_ns = max(sum(it.samples.values()) * it.calls_per_sample for it in (variant, other))
    cheap = 10 * sampled_ns < trial.settings.seconds_per_variant * 1e9
    if cheap and min(len(variant.samples), len(other.samples)) < _CHEAP_ROUNDS:
        return True
    ratio: Estimate | None
    if variant is other:
        middle = median(variant.samples.values())
        ratio = running_median([ns / middle for ns in variant.samples.values()], trial.risk)
    else:
        ratio = paired_ratio(variant, other, trial.risk)
    return ratio is None or not is_clear(ratio, trial.settings.threshold)
