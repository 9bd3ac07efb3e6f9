"""The names that copies of a file are given."""

import re

_COPY_MARK = re.compile(r"(?i)( ?\(\d+\)| (- )?copy( \d+)?| \(copy\))(?=\.|$)")


def original_name(name: str) -> str:
    """Return a file's name without what gzip, a browser or a file manager adds for a copy."""
    return _COPY_MARK.sub("", name).removesuffix(".gz")
