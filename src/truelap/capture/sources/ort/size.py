"""Count an ONNX model's nodes, without the onnx package and without reading its weights."""

import mmap
from collections.abc import Iterator
from typing import NamedTuple

from truelap.base.protobuf import MALFORMED, decode

_MODEL_GRAPH, _GRAPH_NODE, _NODE_ATTRIBUTE, _ATTRIBUTE_GRAPH = 7, 1, 5, 6
_GUESSED_NODES = 1000


class Size(NamedTuple):
    """A model's size. A body's nodes count once, though a loop may run them many times."""

    nodes: int
    has_bodies: bool


def size_of(model: str | bytes) -> Size:
    """Return the size of a model given as a path or as bytes, or a guess for another format."""
    try:
        if isinstance(model, bytes):
            data = memoryview(model)
        else:
            with open(model, "rb") as file:
                data = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        depths = list(_node_depths(decode(data)[_MODEL_GRAPH], 0))
    except (*MALFORMED, OSError, RecursionError):
        depths = []
    return Size(len(depths), any(depths)) if depths else Size(_GUESSED_NODES, has_bodies=True)


def _node_depths(graphs: list[memoryview], depth: int) -> Iterator[int]:
    """Yield, for each node in the graphs and their bodies, how many bodies enclose it."""
    for graph in graphs:
        for node in decode(graph)[_GRAPH_NODE]:
            yield depth
            for attribute in decode(node)[_NODE_ATTRIBUTE]:
                yield from _node_depths(decode(attribute)[_ATTRIBUTE_GRAPH], depth + 1)
