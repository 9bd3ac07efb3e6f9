"""A model's graph, opened without its weights and indexed for questions about its inputs."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import onnx
import onnx.inliner

from truelap.errors import TruelapError, unreadable
from truelap.onnx.job import Job

_SMALL = 4096
"""The most elements of a constant whose values, and not only its shape, may matter."""
_DATA_FIELDS = ("raw_data", "float_data", "double_data", "int32_data", "int64_data")


class Graph:
    """Bodies share the main graph's names, since they can use its values."""

    def __init__(self, model: Any) -> None:
        with suppress(Exception):
            model = onnx.inliner.inline_local_functions(model) if model.functions else model
        main = model.graph
        weights = {it.name for it in main.initializer}
        weights |= {it.values.name for it in main.sparse_initializer}
        self.inputs = [it for it in main.input if it.name not in weights]
        self.outputs = {it.name for it in main.output}
        self.main_nodes = Counter(it.op_type for it in main.node if it.op_type != "Constant")
        self.opsets = {it.domain or "ai.onnx": it.version for it in model.opset_import}
        self._constants = dict(_constants(main))
        self.has_external_data = any(it.external_data for it in self._constants.values())
        for tensor in self._constants.values():
            if math.prod(tensor.dims) > _SMALL:
                for name in _DATA_FIELDS:
                    tensor.ClearField(name)
        # Shapes are a help: a model that inference refuses may run all the same.
        with suppress(Exception):
            main = onnx.shape_inference.infer_shapes(model).graph
        self._shapes = {name: tuple(tensor.dims) for name, tensor in self._constants.items()}
        self._consumers: dict[str, list[tuple[Any, int]]] = defaultdict(list)
        self.nodes: list[Any] = []
        for graph in _graphs(main):
            for value in (*graph.input, *graph.value_info):
                dims = [dim.dim_value or None for dim in value.type.tensor_type.shape.dim]
                self._shapes.setdefault(value.name, tuple(dims))
            for node in graph.node:
                self.nodes.append(node)
                for place, name in enumerate(node.input):
                    self._consumers[name].append((node, place))

    def consumers(self, name: str) -> list[tuple[Any, int]]:
        """The nodes that take a value, and as which of their inputs."""
        return self._consumers.get(name, []) if name else []

    def shape(self, node: Any, place: int) -> tuple[int | None, ...]:
        """What is known of the shape of a node's input. Nothing known reads as a scalar."""
        return self._shapes.get(node.input[place], ()) if place < len(node.input) else ()

    def constant(self, node: Any, place: int) -> list[Any] | None:
        """The elements of a node's input, where it is a small constant."""
        tensor = self._constants.get(node.input[place]) if place < len(node.input) else None
        if tensor is None or math.prod(tensor.dims) > _SMALL or tensor.external_data:
            return None
        return [_text(it) for it in onnx.numpy_helper.to_array(tensor).ravel().tolist()]


def open_graph(job: Job) -> Graph:
    """Refuse a file that is no model, or whose external data is not beside it."""
    try:
        with job.path.open("rb") as file:
            head = file.read(32)
        model = onnx.load(job.path, format="protobuf", load_external_data=False)
    except OSError as error:
        raise unreadable(job.label, error) from error
    except Exception:
        model = None
    if model is None or not (model.HasField("graph") and model.ir_version):
        raise TruelapError(f"{job.label}: {_not_a_model(head)}")
    for tensor in dict(_constants(model.graph)).values():
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            _check_external({it.key: it.value for it in tensor.external_data}, job)
    return Graph(model)


def attribute(node: Any, name: str, default: Any = None) -> Any:
    """A node's attribute as a Python value."""
    for each in node.attribute:
        if each.name == name:
            value = onnx.helper.get_attribute_value(each)
            if isinstance(value, onnx.TensorProto):
                value = onnx.numpy_helper.to_array(value).ravel().tolist()
            return [_text(it) for it in value] if isinstance(value, list) else _text(value)
    return default


def _not_a_model(head: bytes) -> str:
    if not head:
        return "is empty; export or download the model again"
    if head.startswith(b"version https://git-lfs"):
        return "is a Git LFS pointer, not the model; run `git lfs pull`"
    if head[4:8] == b"ORTM":
        return "is in the .ort format; give the .onnx file that it was converted from"
    if head.lstrip().startswith((b"[", b"{", b"\x1f\x8b")):
        return "is not an ONNX model; if it is a profile, open it with `truelap report`"
    return "is not an ONNX model, or is corrupt or cut short; export or download it again"


def _check_external(entry: dict[str, str], job: Job) -> None:
    name = entry.get("location", "")
    if job.is_copy:
        raise TruelapError(
            f"the model keeps external data in {name}, which cannot be found from bytes or a "
            "ModelProto; give the model's path"
        )
    file = job.path.parent / name
    if not file.is_file():
        raise TruelapError(
            f"{job.label}: its external data file {name} is missing; put it in {job.path.parent}"
        )
    ends = sum(int(it) for key in ("offset", "length") if (it := entry.get(key, "")).isdigit())
    if file.stat().st_size < ends:
        raise TruelapError(
            f"{job.label}: its external data file {name} is cut short; copy it again"
        )


def _graphs(graph: Any) -> Iterator[Any]:
    yield graph
    for node in graph.node:
        for each in node.attribute:
            if each.type == onnx.AttributeProto.GRAPH:
                yield from _graphs(each.g)


def _constants(main: Any) -> Iterator[tuple[str, Any]]:
    for graph in _graphs(main):
        yield from ((tensor.name, tensor) for tensor in graph.initializer)
        for node in graph.node:
            if node.op_type == "Constant" and node.attribute and node.output:
                value = onnx.helper.get_attribute_value(node.attribute[0])
                if isinstance(value, int | float | list):
                    value = onnx.numpy_helper.from_array(np.array(value, _dtype_of(value)))
                if isinstance(value, onnx.TensorProto):
                    yield node.output[0], value


def _dtype_of(value: Any) -> Any:
    return object if np.array(value).dtype.kind == "S" else None


def _text(value: Any) -> Any:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
