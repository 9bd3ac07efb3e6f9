"""Which of a sweep's parameters is a size."""

from collections.abc import Sequence

from truelap.errors import TruelapError
from truelap.model.trial import Variant

_SPREAD = 2


def size_parameter(variants: Sequence[Variant], asked: str | None) -> str | None:
    """The one that was asked for, or else the whole number whose values reach furthest."""
    axes = {name: [it.params[name] for it in variants] for name in variants[0].params}
    numeric = {
        name: values
        for name, values in axes.items()
        if all(type(value) in (int, float) and value > 0 for value in values)
    }
    if asked is not None:
        if asked not in numeric:
            choices = f"choose from {', '.join(numeric)}" if numeric else "this result has none"
            raise TruelapError(f"size: {asked!r} is no parameter of positive numbers; {choices}")
        return asked
    sizes = [
        name
        for name, values in numeric.items()
        if all(value == int(value) for value in values) and max(values) >= _SPREAD * min(values)
    ]
    return max(sizes, key=lambda name: max(numeric[name]), default=None)
