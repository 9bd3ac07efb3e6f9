import gc

import truelap


def test_a_profile_leaves_the_collector_as_the_program_set_it():
    usual = gc.get_threshold()
    try:
        with truelap.profile(quiet=True):
            gc.set_threshold(123, 4, 5)
        assert gc.get_threshold()[:2] == (123, 4)
    finally:
        gc.set_threshold(*usual)
