import ast
from pathlib import Path

import truelap


def test_type_checkers_see_the_names_that_load_on_first_use():
    imported = {
        alias.asname: node.module
        for node in ast.walk(ast.parse(Path(truelap.__file__).read_text()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("truelap.")
        for alias in node.names
    }
    # It needs Lightning, so `from truelap import *` must leave it out.
    del imported["TruelapProfiler"]
    assert imported == {name: getattr(truelap, name).__module__ for name in truelap.__all__}
