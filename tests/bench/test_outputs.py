from collections import namedtuple
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
import pytest
import torch

from truelap.bench.outputs import MismatchError, relative_error, single_number, snapshot

Pair = namedtuple("Pair", "left right")
NAN, INF = float("nan"), float("inf")


@dataclass
class Answer:
    loss: float
    model: object


def error(output, reference):
    return relative_error(snapshot(output), snapshot(reference))


@pytest.mark.parametrize(
    ("output", "reference", "expected"),
    [
        (1.1, 1, 0.1),
        (1e-3, 0, 1),
        (1.1e300, 1e300, 0.1),
        (10**400, 10**400, 0),
        (1 + 1j, 1 + 0j, 1),
        (np.array([3, 5], np.uint8), np.array([3, 4], np.uint8), 0.2),
        (np.array([3, 3], np.uint8), np.array([3, 4], np.uint8), 0.2),
        (torch.tensor([3.0, 5.0], requires_grad=True), np.array([3, 4]), 0.2),
        (torch.tensor([3, 5], dtype=torch.bfloat16), [3, 4], 0.2),
        (torch.eye(2).to_sparse(), np.eye(2), 0),
        (np.array([NAN, INF, 2]), np.array([NAN, INF, 1]), 1),
        (np.empty(0), np.empty(0), 0),
        ({"big": np.ones(99) * 1e9, "loss": [2]}, {"loss": (1,), "big": np.ones(99) * 1e9}, 1),
        (Pair("text", 1.5), ("text", 1), 0.5),
        (Answer(1.5, object()), Answer(1, object()), 0.5),
        (list(range(100)), np.arange(100), 0),
    ],
)
def test_relative_error(output, reference, expected):
    assert error(output, reference) == pytest.approx(expected)


def test_jax_arrays_of_any_precision_compare_with_tensors():
    assert error(jnp.array([3, 5], jnp.bfloat16), torch.tensor([3, 4])) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("output", "reference", "why"),
    [
        (np.ones((3, 1)), np.ones(3), r"shape \(3, 1\), not \(3,\)"),
        ({"a": [NAN]}, {"a": [1]}, r"output\['a'\]\[0\] differs .* NaN"),
        ({"a": 1}, {"b": 1}, "other keys"),
        ([1], [1, 2], "length 1, not 2"),
        (None, 1, "type"),
        ("yes", "no", "not equal"),
        ({1}, {2}, "not equal"),
    ],
)
def test_what_no_number_describes_is_a_mismatch(output, reference, why):
    with pytest.raises(MismatchError, match=why):
        error(output, reference)


def test_outputs_without_numbers_have_no_error():
    loop = []
    loop += [loop, loop]
    assert error(None, None) is error(object(), object()) is error(loop, loop) is None


def test_a_snapshot_survives_the_reuse_of_its_buffer():
    buffer = torch.ones(1)
    taken = snapshot(buffer)
    buffer += 1
    assert single_number(taken) == 1


@pytest.mark.parametrize("output", [NAN, 1j, np.ones(2), "1", None])
def test_only_one_real_number_is_a_value(output):
    assert single_number(snapshot(output)) is None
