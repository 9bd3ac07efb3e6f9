"""How many nodes a model has, without the onnx package and without reading its weights."""

import io
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_GRAPH = 7
_TO_NODES = (1, 5, 6)
"""The fields that lead from a graph to its nodes, their attributes, and a graph in those."""
_VARINT, _SIZED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_GUESS = 1000


class Size(NamedTuple):
    """Each body's nodes count once, though a loop may run them any number of times."""

    nodes: int
    has_bodies: bool


def size_of(model: str | bytes) -> Size:
    """A guess, for a file in another format."""
    try:
        with io.BytesIO(model) if isinstance(model, bytes) else open(model, "rb") as file:
            size = file.seek(0, io.SEEK_END)
            file.seek(0)
            graphs = (end for number, end in _sized_fields(file, size) if number == _GRAPH)
            depths = [depth for end in graphs for depth in _nodes_within(file, end, 0)]
    except (IndexError, KeyError, OSError, OverflowError, RecursionError, ValueError):
        depths = []
    return Size(len(depths), any(depths)) if depths else Size(_GUESS, has_bodies=True)


def _nodes_within(file: BinaryIO, end: int, depth: int) -> Iterator[int]:
    """The depth of each."""
    step = depth % len(_TO_NODES)
    for number, stop in _sized_fields(file, end):
        if number == _TO_NODES[step]:
            yield from [depth] * (step == 0)
            yield from _nodes_within(file, stop, depth + 1)


def _sized_fields(file: BinaryIO, end: int) -> Iterator[tuple[int, int]]:
    """The number and end of each protobuf field that has a length, with the file at its start."""
    while file.tell() < end:
        number, wire_type = divmod(_varint(file), 8)
        if wire_type == _VARINT:
            _varint(file)
        elif wire_type == _SIZED:
            stop = _varint(file) + file.tell()
            yield number, stop
            file.seek(stop)
        else:
            file.seek(_FIXED_BYTES[wire_type], io.SEEK_CUR)


def _varint(file: BinaryIO) -> int:
    value = shift = 0
    while (byte := file.read(1)[0]) & 0x80:
        value, shift = value | (byte & 0x7F) << shift, shift + 7
    return value | byte << shift
