"""What the graph does with an input's values, and so which values it can take."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from truelap.onnx.inputs.graph import Graph, attribute

Columns = tuple[int, ...] | None
"""The input's columns that a value holds, or None for all of them."""

_KEEPS_VALUES = {
    *("Abs", "ArrayFeatureExtractor", "Cast", "CastLike", "Clip", "Compress", "Expand", "Flatten"),
    *("Gather", "GatherElements", "GatherND", "Identity", "Imputer", "OptionalGetElement", "Pad"),
    *("ConcatFromSequence", "Reshape", "SequenceAt", "Slice", "Split", "Squeeze", "Tile"),
    *("StringNormalizer", "StringSplit", "Tokenizer", "Transpose", "Unsqueeze"),
}
_MERGES_VALUES = {"Concat", "Max", "Min", "Where"}
_TABLES = {
    # The type of node and the place of its indices, to the place of the table.
    ("Gather", 1): 0,
    ("GatherBlockQuantized", 1): 0,
    ("GatherElements", 1): 0,
    ("ScatterElements", 1): 0,
    ("EmbedLayerNormalization", 0): 2,
    ("EmbedLayerNormalization", 1): 4,
    ("EmbedLayerNormalization", 8): 3,
    ("RotaryEmbedding", 1): 2,
}
_LISTS_OF_CATEGORIES = (
    *("cats_strings", "cats_int64s", "keys_strings", "keys_int64s", "keys_floats", "keys_tensor"),
    *("pool_strings", "pool_int64s", "string_vocabulary", "int64_vocabulary", "classes_strings"),
)


@dataclass
class Uses:
    """`categories` is keyed by column, or by None where it holds for the whole input."""

    bound: int | None = None
    categories: dict[int | None, list[Any]] = field(default_factory=dict)
    sentences: set[int | None] = field(default_factory=set)
    """The columns that are split into words."""
    is_trip_count: bool = False


def uses_of(name: str, graph: Graph, *, is_text: bool) -> Uses:
    """Follow an input through the nodes that only move its values about."""
    uses = Uses()
    todo: list[tuple[str, Columns]] = [(name, None)]
    seen = set(todo)
    while todo:
        value, columns = todo.pop()
        for node, place in graph.consumers(value):
            if bound := _bound(node, place, graph):
                uses.bound = min(bound, uses.bound or bound)
            if categories := _categories(node, place, graph, is_text=is_text):
                for column in columns or [None]:
                    uses.categories.setdefault(column, categories)
            if node.op_type in ("Tokenizer", "StringSplit"):
                uses.sentences.update(columns or [None])
            uses.is_trip_count |= (node.op_type, place) == ("Loop", 0)
            onward = set(_onward(node, place, columns, graph)) - seen
            seen |= onward
            todo += sorted(onward, key=str)
    return uses


def _bound(node: Any, place: int, graph: Graph) -> int | None:
    """The size of what these values index."""
    if (table := _TABLES.get((node.op_type, place))) is not None:
        shape = graph.shape(node, table)
        axis = attribute(node, "axis", attribute(node, "gather_axis", 0))
        return shape[axis] if -len(shape) <= axis < len(shape) else None
    match node.op_type, place:
        case "ArrayFeatureExtractor", 1:
            return (None, *graph.shape(node, 0))[-1]
        case ("GatherND" | "ScatterND", 1):
            indexed = (None, *graph.shape(node, 1))[-1]
            return min(filter(None, graph.shape(node, 0)[:indexed]), default=None)
        case ("NegativeLogLikelihoodLoss" | "SoftmaxCrossEntropyLoss", 1):
            return (*graph.shape(node, 0), None, None)[1]
        case "OneHot", 0:
            return int((graph.constant(node, 1) or [0])[0])
    return None


def _categories(node: Any, place: int, graph: Graph, *, is_text: bool) -> list[Any]:
    lists = [attribute(node, name, []) for name in _LISTS_OF_CATEGORIES]
    if node.op_type == "Equal" and is_text:
        lists.append(graph.constant(node, 1 - place) or [])
    if node.op_type == "DictVectorizer":
        return next(filter(None, lists), [])
    fitting = (it for it in lists if it and isinstance(it[0], str) == is_text)
    return list(dict.fromkeys(next(fitting, [])))


def _onward(node: Any, place: int, columns: Columns, graph: Graph) -> Iterator[tuple[str, Columns]]:
    if node.op_type in ("Loop", "Scan"):
        inner = attribute(node, "body").input[place : place + 1]
        yield from ((value.name, columns) for value in inner if node.op_type == "Scan" or place > 1)
    elif node.op_type in _MERGES_VALUES:
        yield from [(node.output[0], columns)] * ((node.op_type, place) != ("Where", 0))
    elif node.op_type in _KEEPS_VALUES and place == 0:
        for index, output in enumerate(node.output):
            picked = _picked(node, index, graph)
            if picked and columns:
                picked = tuple(columns[it] for it in picked if it < len(columns))
            yield output, picked or columns


def _picked(node: Any, output: int, graph: Graph) -> Columns:
    """The columns that a node takes out of a table of features."""
    width, axis = (None, *graph.shape(node, 0))[-1], attribute(node, "axis", 0)
    if not width:
        return None
    picked: list[int] = []
    if node.op_type == "ArrayFeatureExtractor" or (node.op_type == "Gather" and axis in (1, -1)):
        picked = graph.constant(node, 1) or []
    elif node.op_type == "Split" and axis in (1, -1) and len(node.output) == width:
        picked = [output]
    elif node.op_type == "Slice":
        starts, ends, axes = (graph.constant(node, place) for place in (1, 2, 3))
        if starts and ends and (axes or range(len(starts)))[-1] in (1, -1):
            picked = list(range(width)[starts[-1] : ends[-1]])
    return tuple(column % width for column in picked) or None
