"""Monkey patches that can be undone."""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from types import ModuleType
from typing import Any

Around = Callable[..., Any]
"""A wrapper, which takes the original function and then the arguments of the call."""


class Patches:
    """A set of changes to other libraries, which are undone together."""

    def __init__(self) -> None:
        self._undo: list[Callable[[], None]] = []

    def wrap(self, owner: object, name: str, around: Around) -> None:
        """Send calls of `owner.name` through `around`."""
        original = getattr(owner, name)
        active = True

        # The program may keep a reference to the wrapper, so undoing must also disable it.
        @functools.wraps(original, assigned=("__name__", "__module__", "__doc__"), updated=())
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            return around(original, *args, **kwargs) if active else original(*args, **kwargs)

        # Pickle finds a function by where it says it is.
        if isinstance(owner, ModuleType):
            wrapper.__module__, wrapper.__qualname__ = owner.__name__, name
        elif isinstance(owner, type):
            wrapper.__module__ = owner.__module__
            wrapper.__qualname__ = f"{owner.__qualname__}.{name}"

        def disable() -> None:
            nonlocal active
            active = False

        self.replace(owner, name, wrapper)
        self.on_undo(disable)

    def replace(self, owner: object, name: str, stand_in: object) -> None:
        """Set `owner.name`. If another library replaces it again, undoing leaves theirs."""
        original = getattr(owner, name)

        def restore() -> None:
            if getattr(owner, name) is stand_in:
                setattr(owner, name, original)

        setattr(owner, name, stand_in)
        self.on_undo(restore)

    def wrap_everywhere(self, packages: Sequence[str], name: str, around: Around) -> None:
        """Wrap a function that the packages' modules import by name, some of them only later."""
        wrappers = {}
        for module in _modules_with(name, packages):
            original = vars(module)[name]
            self.wrap(module, name, around)
            wrappers[vars(module)[name]] = original

        def restore() -> None:
            for module in _modules_with(name, packages):
                setattr(module, name, wrappers.get(vars(module)[name], vars(module)[name]))

        self.on_undo(restore)

    def before(self, owner: object, name: str, action: Callable[[], None]) -> None:
        """Call `action` before each call of `owner.name`."""

        def around(original: Around, /, *args: Any, **kwargs: Any) -> Any:
            action()
            return original(*args, **kwargs)

        self.wrap(owner, name, around)

    def after(self, owner: object, name: str, action: Callable[[], None]) -> None:
        """Call `action` after each call of `owner.name` that returns."""

        def around(original: Around, /, *args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            action()
            return result

        self.wrap(owner, name, around)

    def append(self, callbacks: list[Any], callback: object) -> None:
        """Add a callback to a list."""
        callbacks.append(callback)
        self._undo.append(lambda: callbacks.remove(callback))

    def on_undo(self, action: Callable[[], None]) -> None:
        """Have `undo` call `action`, to take back some other kind of change."""
        self._undo.append(action)

    def undo(self) -> None:
        """Take back every change, latest first."""
        while self._undo:
            self._undo.pop()()


def _modules_with(name: str, packages: Sequence[str]) -> Iterator[ModuleType]:
    prefixes = tuple(f"{package}." for package in packages)
    for module_name, module in list(sys.modules.items()):
        is_inside = f"{module_name}.".startswith(prefixes)
        if is_inside and callable(getattr(module, "__dict__", {}).get(name)):
            yield module
