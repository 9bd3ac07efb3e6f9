"""The sizes that a model's weights fix, where its inputs leave them open."""

from collections.abc import Iterator
from typing import Any

from truelap.onnx.inputs.graph import Graph, attribute

_KEEPS_SHAPE = {
    *("Abs", "BatchNormalization", "Binarizer", "Cast", "CastLike", "Clip", "DequantizeLinear"),
    *("Dropout", "DynamicQuantizeLinear", "Elu", "Erf", "Exp", "Gelu", "Identity", "Imputer"),
    *("InstanceNormalization", "LayerNormalization", "LeakyRelu", "Log", "LogSoftmax", "Neg"),
    *("Normalizer", "OptionalGetElement", "QuantizeLinear", "Relu", "Scaler", "SequenceAt"),
    *("Sigmoid", "Softmax", "Softplus", "Sqrt", "Tanh"),
}
_BROADCASTS = {"Add", "Div", "Max", "Min", "Mul", "Pow", "Sub"}
_WEIGHT_OF_CONVOLUTION = {"Conv": 1, "ConvInteger": 1, "FusedConv": 1, "QLinearConv": 3}
_WEIGHT_OF_PRODUCT = {"MatMul": 1, "MatMulInteger": 1, "QLinearMatMul": 3}


def fixed_sizes(name: str, rank: int, graph: Graph) -> dict[int, int]:
    """For the axes of an input, the size that the first weight it meets demands."""
    sizes: dict[int, int] = {}
    for node, place, axes in _meetings(name, tuple(range(rank)), graph):
        for axis, size in _demands(node, place, graph):
            if size and -len(axes) <= axis < len(axes):
                sizes.setdefault(axes[axis], size)
    return sizes


def likely_rank(name: str, graph: Graph) -> int:
    """For an input that declares no shape at all: a batch of rows, unless a node says otherwise."""
    for node, place, _ in _meetings(name, (), graph):
        if place == 0 and node.op_type in ("ConvTranspose", *_WEIGHT_OF_CONVOLUTION):
            return len(graph.shape(node, _WEIGHT_OF_CONVOLUTION.get(node.op_type, 1))) or 4
        if place == 0 and node.op_type in ("GRU", "LSTM", "RNN"):
            return 3
        if (node.op_type, place) in (("If", 0), ("Loop", 0), ("Loop", 1)):
            return 0
    return 2


def growing_axis(name: str, rank: int, graph: Graph) -> int | None:
    """The axis along which an input is extended and handed back, as a decoder's cache is."""
    for node, place in graph.consumers(name):
        if node.op_type == "Concat" and place == 0 and node.output[0] in graph.outputs and rank > 2:
            return int(attribute(node, "axis", 0)) % rank
    return None


def _meetings(
    name: str, axes: tuple[int, ...], graph: Graph
) -> Iterator[tuple[Any, int, tuple[int, ...]]]:
    """The nodes that see the input's shape, nearest first, with the order of its axes there."""
    todo, seen = [(name, axes)], {name}
    for value, order in todo:
        for node, place in graph.consumers(value):
            yield node, place, order
            after = order
            if node.op_type == "Transpose":
                permutation = attribute(node, "perm", range(len(order))[::-1])
                after = tuple(order[it] for it in permutation if it < len(order))
            elif node.op_type not in _BROADCASTS and (node.op_type not in _KEEPS_SHAPE or place):
                continue
            if node.output[0] not in seen:
                seen.add(node.output[0])
                todo.append((node.output[0], after))


def _demands(node: Any, place: int, graph: Graph) -> Iterator[tuple[int, int | None]]:
    """An axis of the node's input, and the size that it must have."""

    def size(of: int, axis: int) -> int | None:
        shape = graph.shape(node, of)
        return shape[axis] if -len(shape) <= axis < len(shape) else None

    def length(name: str) -> int:
        return len(attribute(node, name, []))

    op = node.op_type
    match op, place:
        case _, 0 if op in _WEIGHT_OF_PRODUCT:
            yield -1, next(iter(graph.shape(node, _WEIGHT_OF_PRODUCT[op])[-2:]), None)
        case "MatMul", 1:
            yield -2, size(0, -1)
        case "MatMulNBits", 0:
            yield -1, attribute(node, "K")
        case "Gemm", 0:
            yield 1 - attribute(node, "transA", 0), size(1, attribute(node, "transB", 0))
        case "Gemm", 1:
            yield attribute(node, "transB", 0), size(0, 1 - attribute(node, "transA", 0))
        case _, 0 if op in _WEIGHT_OF_CONVOLUTION:
            yield 1, (size(_WEIGHT_OF_CONVOLUTION[op], 1) or 0) * attribute(node, "group", 1)
        case ("ConvTranspose" | "BatchNormalization" | "InstanceNormalization", 0):
            yield 1, size(1, 0)
        case ("LayerNormalization" | "CDist" | "GRU" | "LSTM" | "RNN", 0):
            yield -1, size(1, -1)
        case ("GRU" | "LSTM" | "RNN", 5 | 6):
            yield from ((0, size(2, 0)), (-1, size(2, -1)))
        case "Scaler", 0 if length("scale") > 1:
            yield -1, length("scale")
        case ("LinearClassifier" | "LinearRegressor", 0):
            yield (
                -1,
                length("coefficients") // (length("intercepts") or attribute(node, "targets", 1)),
            )
        case ("SVMClassifier" | "SVMRegressor", 0):
            vectors = attribute(node, "n_supports") or sum(attribute(node, "vectors_per_class", []))
            yield -1, length("support_vectors") // vectors if vectors else None
        case _, 0 if op.startswith("TreeEnsemble"):
            yield -1, max(attribute(node, "nodes_featureids", []), default=0) + 1
        case _, 0 | 1 if op in _BROADCASTS:
            shape = graph.shape(node, 1 - place)
            yield from ((axis - len(shape), it) for axis, it in enumerate(shape) if it != 1)
