"""Decide which calls and operators make the host wait for a CUDA device.

Most rules are about operators, so they hold however a program reaches them. The rest are about
Python calls that run no operator on a CPU, or other operators than they do on a GPU.
"""

from collections.abc import Callable
from typing import Any

import torch

from truelap.syncs.calls import Call, OnGpu, Transfer, tensors_in
from truelap.syncs.causes import Cause

Rule = Callable[[Call, OnGpu], Cause | None]

_READS = {
    **dict.fromkeys(("item", "__float__", "__int__", "__complex__"), Cause.VALUE),
    **dict.fromkeys(("__bool__", "is_nonzero", "__contains__"), Cause.BRANCH),
    **dict.fromkeys(("__repr__", "__format__"), Cause.TEXT),
    **dict.fromkeys(("tolist", "numpy", "__array__"), Cause.DOWNLOAD),
    "__index__": Cause.NUMBER,
}

CPU_ONLY_READS = frozenset({"one_hot", "quantile", "nanquantile", "__deepcopy__"})
"""Calls that read a value back only on the CPU. On a GPU they skip the check or stay on it."""


def of_call(call: Call, on_gpu: OnGpu) -> Cause | None:
    """Return why a Python call waits, if that shows before it runs."""
    if call.transfer:
        return _of_transfer(call.transfer, on_gpu)
    if call.name in _READS:
        tensor = call.argument(0, "input")
        return _READS[call.name] if on_gpu(tensor) and tensor.numel() else None
    if call.name == "one_hot" and on_gpu(call.argument(0, "input")):
        classes = call.argument(1, "num_classes", -1)
        if on_gpu(classes):
            return Cause.NUMBER
        return Cause.ONE_HOT if classes == -1 else None
    if call.name in ("__getitem__", "__setitem__") and _has_position_list(call.args[1]):
        return Cause.HOST_INDEX if on_gpu(call.args[0]) else None
    return None


def of_operator(operator: Call, call: Call, on_gpu: OnGpu) -> Cause | None:
    """Return why an operator with an input on the GPU waits, within the Python call `call`."""
    name = operator.name.removesuffix("_")
    if name == "_local_scalar_dense":
        return Cause.BRANCH if call.name == "allclose" else Cause.NUMBER
    if name == "copy" and call.name in ("copy_", "__setitem__"):
        return _of_copy(operator, call, on_gpu)
    if name in _CONDITIONAL_RULES:
        return _CONDITIONAL_RULES[name](operator, on_gpu)
    if name.endswith("_ex") and operator.kwargs.get("check_errors"):
        return Cause.CHECK
    return _ALWAYS_WAITS.get(name)


def _of_transfer(transfer: Transfer, on_gpu: OnGpu) -> Cause | None:
    source, is_list = transfer.source, isinstance(transfer.source, list | tuple)
    if is_list and any(map(on_gpu, tensors_in(source))):
        return Cause.ELEMENTS
    if source is None or not transfer.blocking or on_gpu(source) == transfer.to_gpu:
        return None
    if (is_list and not source) or (isinstance(source, torch.Tensor) and not source.numel()):
        return None
    return Cause.UPLOAD if transfer.to_gpu else Cause.DOWNLOAD


def _of_copy(operator: Call, call: Call, on_gpu: OnGpu) -> Cause | None:
    target, source = operator.args[:2]
    transfer = Transfer(on_gpu(target), source, blocking=not operator.argument(2, "non_blocking"))
    cause = _of_transfer(transfer, on_gpu)
    return Cause.HOST_VALUE if cause is Cause.UPLOAD and call.name == "__setitem__" else cause


def _has_position_list(index: Any) -> bool:
    """Return whether an index has a list of positions, which is uploaded before any operator."""
    parts = index if isinstance(index, tuple) else (index,)
    if any(isinstance(part, torch.Tensor) and _is_mask(part) for part in parts):
        return False  # The mask may be the worse cause, which the operator's rule decides.
    return any(isinstance(part, list) and part and isinstance(part[0], int) for part in parts)


def _is_mask(index: Any) -> bool:
    return index.dtype in (torch.bool, torch.uint8)


def _index(operator: Call, on_gpu: OnGpu) -> Cause | None:
    indices = list(tensors_in(operator.args[1]))
    if any(_is_mask(index) and on_gpu(index) for index in indices):
        return Cause.MASK
    # A host mask becomes positions on the host, and those are uploaded without blocking.
    if any(not _is_mask(index) and not on_gpu(index) for index in indices):
        return Cause.HOST_INDEX
    return None


def _index_put(operator: Call, on_gpu: OnGpu) -> Cause | None:
    indices, value = list(tensors_in(operator.args[1])), operator.args[2]
    is_host_number = value.numel() == 1 and not on_gpu(value)
    is_one_mask = len(indices) == 1 and _is_mask(indices[0])
    if is_host_number and is_one_mask and not operator.argument(3, "accumulate"):
        return None  # It runs as masked_fill_.
    return _index(operator, on_gpu) or (Cause.HOST_VALUE if is_host_number else None)


def _reads_argument(position: int, name: str, cause: Cause) -> Rule:
    """Return the rule for a kernel that copies one of its arguments to the host."""
    return lambda operator, on_gpu: cause if on_gpu(operator.argument(position, name)) else None


def _repeat(operator: Call, on_gpu: OnGpu) -> Cause | None:
    return Cause.REPEAT if operator.kwargs.get("output_size") is None else None


def _histogram(operator: Call, on_gpu: OnGpu) -> Cause | None:
    has_range = operator.argument(2, "min", 0) != operator.argument(3, "max", 0)
    return None if has_range else Cause.RANGE


def _isin(operator: Call, on_gpu: OnGpu) -> Cause | None:
    """Judge `isin`, which past a fixed size stops comparing every pair and calls `unique`."""
    elements, tests = operator.args[:2]
    if not (on_gpu(elements) and on_gpu(tests)) or operator.kwargs.get("assume_unique"):
        return None
    return Cause.SIZE if tests.numel() >= int(10 * elements.numel() ** 0.145) else None


_CONDITIONAL_RULES: dict[str, Rule] = {
    "index": _index,
    "index_put": _index_put,
    "_index_put_impl": _index_put,
    "repeat_interleave": _repeat,
    "histc": _histogram,
    "isin": _isin,
    "masked_fill": _reads_argument(2, "value", Cause.NUMBER),
    "index_fill": _reads_argument(3, "value", Cause.NUMBER),
    "normal": _reads_argument(1, "std", Cause.STD),
}

_ALWAYS_WAITS = {
    name: cause
    for cause, names in {
        Cause.BRANCH: "equal allclose",
        Cause.NUMBER: "linspace logspace",
        Cause.MASK: "masked_select",
        Cause.SIZE: "nonzero bincount _unique _unique2 unique_dim unique_consecutive "
        "unique_dim_consecutive _to_sparse _to_sparse_csr _to_sparse_csc _coalesce",
        Cause.CHECK: "_linalg_check_errors _linalg_svd _linalg_eigh _linalg_eigvals linalg_eig "
        "linalg_lstsq linalg_pinv cholesky cholesky_inverse",
        Cause.INTERNAL: "_ctc_loss linalg_matrix_exp",
    }.items()
    for name in names.split()
}
