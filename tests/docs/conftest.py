import shutil

import pytest

from support.programs import ROOT


@pytest.fixture
def clone(tmp_path):
    """What the manual's reader has in the current folder."""
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    return tmp_path
