"""A patch is undone, unless another library has patched over it."""

from types import SimpleNamespace

import pytest

from truelap.capture.process.patches import Patches


@pytest.mark.parametrize(("later", "left"), [("ours", "original"), ("theirs", "theirs")])
def test_undoing_a_replacement_leaves_a_later_one(later, left):
    owner, patches = SimpleNamespace(name="original"), Patches()
    patches.replace(owner, "name", "ours")
    assert owner.name == "ours"
    owner.name = later
    patches.undo()
    assert owner.name == left
