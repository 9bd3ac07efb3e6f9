"""What the text of a program says about a line: its code, its comment, the loops around it."""

import ast
import io
import linecache
import re
import tokenize
from contextlib import suppress
from functools import lru_cache
from types import FrameType

_ACCEPTS = re.compile(r"\btruelap:\s*ok\b")

Loop = tuple[str, int]
"""The file and the line of a `for` or `while` statement."""


def is_accepted(file: str, line: int) -> bool:
    """Whether the statement at this line has the comment `# truelap: ok` on any of its lines."""
    return line in _accepted_lines(_text(file))


def loops_around(frame: FrameType) -> set[Loop]:
    """The loops of a frame's own function in which it now stands."""
    code = frame.f_code
    return {
        (code.co_filename, start)
        for start, repeated in _loops(_text(code.co_filename))
        if frame.f_lineno in repeated and start >= code.co_firstlineno
    }


def code_at(file: str, line: int) -> str:
    """The text of a line, or nothing where the source cannot be had."""
    return linecache.getline(file, line).strip()


def forget() -> None:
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
                accepted |= start is not None and bool(_ACCEPTS.search(token.string))
            elif token.type == tokenize.NEWLINE:
                if start and accepted:
                    lines.update(range(start, token.end[0] + 1))
                start, accepted = None, False
            elif start is None and token.string.strip():
                start = token.start[0]
    return lines


@lru_cache(maxsize=256)
def _loops(text: str) -> list[tuple[int, range]]:
    """Each loop's first line, and the lines that it repeats."""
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
