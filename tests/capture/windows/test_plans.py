import time

import pytest

from truelap.capture.windows import plans
from truelap.model.stored.run_folder import Window


@pytest.mark.parametrize(
    ("reason", "opened_s", "events", "steps", "next_s"),
    [
        ("start", 0, 1000, 5, 13),
        ("later", 40, 1000, 5, 150),
        ("later", 150, 1000, 5, None),
        ("later", 150, 1000, 0, 480),
        ("later", 2000, 1000, 0, None),
        ("later", 2000, 0, 0, 2211),
        ("asked", 0, 1000, 5, None),
    ],
)
def test_windows_follow_until_one_is_past_warm_up(
    tmp_path, reason, opened_s, events, steps, next_s
):
    began = int(time.time())
    start_ns, end_ns = ((began + opened_s + it) * 10**9 for it in (0, 10))
    last = Window("", 0, reason, "time", start_ns, end_ns, events, 0, steps, [])
    plan = plans.next_plan(last, began, tmp_path)
    assert (plan and round(plan.opens_at - began)) == next_s
    assert plans.next_plan(last, began - 1, tmp_path) == plan  # Another rank takes the same time.
