"""Rewrite one damaged event as valid JSON.

Profilers paste names into their output without escaping them, so the reading here is
lenient: a quote ends a string only where JSON could go on from there.
"""

import json
import re
from dataclasses import dataclass

from truelap.readers.limits import DEPTH

NEXT_EVENT = re.compile(
    rb"""\}\s*+,?\s*+
    (?=\{\s*+ (?:"[^"]{1,40}"\s*+:[^,{}\[\]]{1,80},\s*+){0,3}?
       "(?:ph|name|cat|pid|tid|ts|dur|args|id)"\s*+:)""",
    re.VERBOSE,
)
"""Matches where one event probably ends and the next starts. Only decoding can prove it."""

_SPACE = re.compile(rb"\s*+")
_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"', re.DOTALL)
_PLAIN = re.compile(rb"[ !#-\[\]-~]*+")
_WORD = re.compile(rb'[^\s,:"{}\[\]]++')
_VALID_WORD = re.compile(rb"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][-+]?\d+)?|true|false|null")
_NOT_FINITE = re.compile(rb"[-+]?(?:nan(?:\(\w*\))?|inf(?:inity)?)", re.IGNORECASE)
_CLOSES = rb"""\s*+(?:,\s*+)?[}\]]\s*+(?:[}\]{]|,\s*+(?:["{\[\]\d-]|\Z)|\Z)"""
_AFTER_STRING = {
    b"}": re.compile(rb'\s*+,\s*+"(?:[^"\\]++|\\.)*+"\s*+:|' + _CLOSES),
    b"]": re.compile(rb'\s*+,\s*+(?:["{\[\d-]|true|false|null|(?i:nan|inf))|' + _CLOSES),
}
_MAX_KEPT_DEPTH = 256
_CLOSER = {b"{": b"}", b"[": b"]"}


class UnreadableError(Exception):
    """The event is too damaged for any repair to be trusted."""


class UnfinishedError(Exception):
    """The data ends inside the event, which is valid so far."""


@dataclass(frozen=True)
class Repaired:
    """An event as valid JSON, where it ended in the data, and what was wrong with it."""

    text: bytes
    end: int
    faults: frozenset[str]


def repair(data: bytes, at: int) -> Repaired:
    """Return the object that starts at `data[at]`, rewritten token by token as valid JSON."""
    if not data.startswith(b"{", at):
        raise UnreadableError
    out: list[bytes] = []
    closers: list[bytes] = []
    faults: set[str] = set()
    too_deep = 0
    while closers or not out:
        at = _end(_SPACE, data, at)
        char, previous = data[at : at + 1], out[-1] if out else b""
        wants_key = previous in (b"{", b",") and closers[-1] == b"}"
        token, after = char, at + 1
        if not char:
            raise UnfinishedError
        if char in b",}]":
            if previous == b":":
                out.append(b"null")
                faults.add("a missing value")
            elif previous == b",":
                out.pop()
                faults.add("a stray comma")
            if char != b"," and closers.pop() != char:
                raise UnreadableError
        elif wants_key:
            after = _end(_STRING, data, at)
            token = _valid_string(data[at + 1 : after - 1], faults)
        elif char == b'"':
            after = _string_end(data, at, closers[-1])
            token = _valid_string(data[at + 1 : after - 1], faults)
        elif char in _CLOSER:
            closers.append(_CLOSER[char])
            if len(closers) > _MAX_KEPT_DEPTH:
                DEPTH.check(len(closers))
        elif char != b":":
            after = _end(_WORD, data, at)
            token = _valid_word(data[at:after], faults)
        out.append(token)
        at = after
        if len(closers) == _MAX_KEPT_DEPTH and char in _CLOSER:
            too_deep = len(out) - 1
        elif len(closers) == _MAX_KEPT_DEPTH - 1 and char in b"}]":
            out[too_deep:] = [b"null"]
            faults.add("arguments nested too deep to keep")
    # The spaces keep two words that lost their comma from reading as one.
    return Repaired(b" ".join(out), at, frozenset(faults))


def _end(pattern: re.Pattern[bytes], data: bytes, at: int) -> int:
    if found := pattern.match(data, at):
        return found.end()
    raise UnreadableError


def _string_end(data: bytes, opening: int, closer: bytes) -> int:
    after_string = _AFTER_STRING[closer]
    if (valid := _STRING.match(data, opening)) and after_string.match(data, valid.end()):
        return valid.end()
    # A string that has lost its closing quote must not swallow the next event.
    following = NEXT_EVENT.search(data, opening)
    limit = following.start() if following else len(data)
    quote = opening
    while (quote := data.find(b'"', quote + 1, limit)) >= 0:
        if after_string.match(data, quote + 1):
            return quote + 1
    raise UnreadableError


def _valid_string(body: bytes, faults: set[str]) -> bytes:
    if _PLAIN.fullmatch(body):
        return b'"%b"' % body
    try:
        text = body.decode()
    except UnicodeDecodeError:
        text = body.decode(errors="replace")
        faults.add("bad UTF-8")
    if re.search(r"[\x00-\x1f]", text):
        faults.add("a control character")
    escaped = re.sub(r'\\.|"', lambda found: found[0].rjust(2, "\\"), text, flags=re.DOTALL)
    if escaped != text:
        faults.add("an unescaped quote")
    try:
        text = json.loads(f'"{escaped}"', strict=False)
    except ValueError:
        # One bad escape shows that none was meant: `lib\torch\cuda` holds no tab.
        faults.add("an unescaped backslash")
    text, halves = re.subn("[\ud800-\udfff]", "\ufffd", text)
    if halves:
        faults.add("half a surrogate pair")
    return json.dumps(text).encode()


def _valid_word(word: bytes, faults: set[str]) -> bytes:
    if _VALID_WORD.fullmatch(word):
        return word
    if not _NOT_FINITE.fullmatch(word):
        raise UnreadableError
    faults.add("a bare nan or inf")
    return b"null"
