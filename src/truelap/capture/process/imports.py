"""Acts just after the program imports a module, without importing it for the program."""

import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def when_imported(name: str, action: Callable[[ModuleType], None]) -> Callable[[], None]:
    """Call `action` with a module, now or once it is imported. Return a function that cancels."""
    if module := sys.modules.get(name):
        action(module)
        return lambda: None
    return ImportWatcher(name, action).stop


class ImportWatcher:
    """A finder that lets the others find a module, and calls back once it has loaded."""

    def __init__(self, name: str, loaded: Callable[[ModuleType], None]) -> None:
        self._name, self._loaded = name, loaded
        sys.meta_path.insert(0, self)

    def stop(self) -> None:
        """Stop watching."""
        # A new list, because an import on another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        """Return the spec that the next finder gives, with a loader that reports back."""
        if name != self._name:
            return None
        for finder in sys.meta_path[sys.meta_path.index(self) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if hasattr(spec.loader, "exec_module"):
                    spec.loader = _Loader(spec, self._on_loaded)  # type: ignore[assignment]
                return spec
        return None

    def _on_loaded(self, module: ModuleType) -> None:
        if self in sys.meta_path:
            self.stop()
            self._loaded(module)


class _Loader:
    def __init__(self, spec: ModuleSpec, loaded: Callable[[ModuleType], None]) -> None:
        self._spec, self._loaded = spec, loaded
        self._real: Any = spec.loader

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._real
        self._real.exec_module(module)
        self._loaded(module)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)
