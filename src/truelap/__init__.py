"""A profiler for machine-learning code that tells the truth on asynchronous devices.

Names load on first use, so importing truelap costs nothing and imports no other package.
"""

from importlib import import_module

TYPE_CHECKING = False
if TYPE_CHECKING:
    from truelap.api.live import profile
    from truelap.api.load import load
    from truelap.api.profile import Profile
    from truelap.errors import TruelapError

__version__ = "0.1.0"

__all__ = [
    "Profile",
    "TruelapError",
    "load",
    "profile",
]

_HOMES = {
    "Profile": "api.profile",
    "TruelapError": "errors",
    "load": "api.load",
    "profile": "api.live",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'truelap' has no attribute {name!r}")
        globals()[name] = value = getattr(import_module(f"truelap.{_HOMES[name]}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*__all__, "__version__"})
