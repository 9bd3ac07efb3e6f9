"""Find the program's line that made a call, and read its code, comment and enclosing loops."""

import ast
import io
import linecache
import os
import re
import sys
import tokenize
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from types import FrameType

from truelap.base.user_code import is_user_file, outwards

Loop = tuple[str, int]
"""The file and the line of a `for` or `while` statement."""

_OK_COMMENT = re.compile(r"\btruelap:\s*ok\b")
_TRUELAP_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_PACKAGES = re.compile(r".*/(site|dist)-packages/")
# Files that only pass a call on, and so are never its location.
_PASS_THROUGH = re.compile(
    r"<|torch/(overrides|functional|serialization|_ops|_tensor|_jit_internal|_compile|_dynamo/|utils/_device)"
)


@dataclass(frozen=True)
class Location:
    """A line of the user's code. `inside` is the library line that it had reached, if any."""

    file: str
    line: int
    inside: str | None = None

    def __str__(self) -> str:
        return f"{self.file}:{self.line}"


def program_frames() -> Iterator[FrameType]:
    """Yield the frames of the current stack that are not truelap's, innermost first."""
    for frame in outwards(sys._getframe(1)):
        if not frame.f_code.co_filename.startswith(_TRUELAP_FOLDER):
            yield frame


def current_location() -> Location:
    """Return the location of the current call, or a library's line if none is the user's."""
    library = None
    for frame in program_frames():
        file = frame.f_code.co_filename
        if is_user_file(file):
            return Location(file, frame.f_lineno, _in_package(str(library)) if library else None)
        if library is None and not _PASS_THROUGH.match(_in_package(file)):
            library = Location(file, frame.f_lineno)
    return library or Location("<unknown>", 0)


def _in_package(path: str) -> str:
    return _PACKAGES.sub("", path.replace(os.sep, "/"))


def is_accepted(file: str, line: int) -> bool:
    """Return whether the statement at this line has a `# truelap: ok` comment on any line."""
    return line in _accepted_lines(_text(file))


def loops_around(frame: FrameType) -> set[Loop]:
    """Return the loops that enclose a frame's current line, within its own function."""
    code = frame.f_code
    return {
        (code.co_filename, start)
        for start, repeated in _loop_ranges(_text(code.co_filename))
        if frame.f_lineno in repeated and start >= code.co_firstlineno
    }


def reload_sources() -> None:
    """Read files again, because they may have been edited since the last search."""
    linecache.checkcache()
    _text.cache_clear()


@lru_cache(maxsize=256)
def _text(file: str) -> str:
    return "".join(linecache.getlines(file))


@lru_cache(maxsize=256)
def _accepted_lines(text: str) -> set[int]:
    lines: set[int] = set()
    start, accepted = None, False
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                accepted |= start is not None and bool(_OK_COMMENT.search(token.string))
            elif token.type == tokenize.NEWLINE:
                if start and accepted:
                    lines.update(range(start, token.end[0] + 1))
                start, accepted = None, False
            elif start is None and token.string.strip():
                start = token.start[0]
    return lines


@lru_cache(maxsize=256)
def _loop_ranges(text: str) -> list[tuple[int, range]]:
    """Return each loop's first line, with the lines that it repeats."""
    try:
        nodes = ast.walk(ast.parse(text))
    except (SyntaxError, ValueError):
        return []
    loops = []
    for node in nodes:
        if isinstance(node, ast.For | ast.AsyncFor | ast.While):
            first = node.lineno if isinstance(node, ast.While) else node.body[0].lineno
            loops.append((node.lineno, range(first, (node.body[-1].end_lineno or first) + 1)))
    return loops
