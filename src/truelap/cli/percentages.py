"""Fractions on the command line."""

import math

from truelap.errors import TruelapError


def fraction(flag: str, text: str) -> float:
    """Read `5%` or `0.05`. A bare 5 could mean either, so it is refused."""
    is_percentage = text.endswith("%")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        number = math.nan
    if not 0 <= number < (math.inf if is_percentage else 1):
        raise TruelapError(f"{flag} {text}: give a percentage or a fraction, such as 5% or 0.05")
    return number / 100 if is_percentage else number
