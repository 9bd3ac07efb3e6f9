"""From `FILE.py:FUNCTION` to the function."""

import importlib
import sys
import traceback
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from truelap.base.user_code import is_users
from truelap.errors import TruelapError


def load_target(target: str, companion: str | None) -> tuple[Any, Any]:
    """The function, and another from the same file or module if one is named."""
    where, _, name = target.rpartition(":")
    if not (where and name.isidentifier()):
        raise TruelapError(f"{target}: name a function, as in bench.py:make or package.module:make")
    is_file = where.endswith(".py")
    if is_file and not Path(where).is_file():
        raise TruelapError(f"{where}: no such file")
    # The program sees what it would under `python`, and none of truelap's arguments.
    sys.path.insert(0, str(Path(where).resolve().parent if is_file else Path.cwd()))
    sys.argv[:] = [where]
    try:
        module = _import_file(Path(where)) if is_file else importlib.import_module(where)
    except (Exception, SystemExit) as error:
        frames = [it for it in traceback.extract_tb(error.__traceback__) if is_users(it.filename)]
        place = f" at {frames[-1].filename}:{frames[-1].lineno}" if frames else ""
        cause = f"{type(error).__name__}{place}: {error}"
        raise TruelapError(f"{where}: cannot be imported: {cause}") from error
    return _member(module, where, name), companion and _member(module, where, companion)


def _import_file(path: Path) -> ModuleType:
    """Under its own name if that is free, so that pickle and worker processes can find it."""
    name = f"_swept_{path.stem}" if path.stem in sys.modules else path.stem
    spec = spec_from_file_location(name, path.resolve())
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _member(module: ModuleType, where: str, name: str) -> Any:
    if not hasattr(module, name):
        own = [
            key
            for key, value in vars(module).items()
            if callable(value) and getattr(value, "__module__", None) == module.__name__
        ]
        raise TruelapError(
            f"{where}: has no {name!r}; its functions are {', '.join(own) or 'none'}"
        )
    return getattr(module, name)
