"""Host tensors that pass for CUDA tensors.

The mark is on the storage, so views, `.data` and parameters share it as they share a device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from truelap.syncs.calls import FACTORIES, Call, Move, is_gpu, tensors_in, type_name
from truelap.syncs.gpu import Gpu

DEVICE = torch.device("cuda", 0)

_ANSWERS = {
    torch.Tensor.device.__get__: DEVICE,
    torch.Tensor.is_cuda.__get__: True,
    torch.Tensor.is_cpu.__get__: False,
    torch.Tensor.get_device: 0,
    torch.get_device: 0,
}
_GRAD = torch.Tensor.grad.__get__
_LENGTHS_STAY_ON_HOST = ("_pack_padded_sequence", "_pad_packed_sequence")

# These outlive a search, as a model moved to a real GPU in one block is still there in the next.
_on_gpu = WeakIdKeyDictionary()
_pinned = WeakIdKeyDictionary()


class PretendGpu(Gpu):
    """Runs each call on the host, and keeps track of where its result would have been."""

    def holds(self, value: Any) -> bool:
        """Whether this is a tensor that would be on the GPU."""
        return isinstance(value, torch.Tensor) and _memory(value) in _on_gpu

    def holds_storage(self, storage: Any) -> bool:
        """Whether an untyped storage would be on the GPU."""
        return storage in _on_gpu

    def adopt_storage(self, storage: Any) -> None:
        """Take an untyped storage to be on the GPU."""
        _on_gpu[storage] = True

    def computed(self, result: Any, inputs: list[Any]) -> None:
        """Mark what is new. An input that was changed in place stays where it was."""
        for tensor in tensors_in(result):
            memory = _memory(tensor)
            if tensor.is_cpu and not any(memory is _memory(given) for given in inputs):
                _on_gpu[memory] = True

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        """Make a Python call on the host, and answer as a GPU would have."""
        args = call.args
        if function in _ANSWERS and args and self.holds(args[0]):
            return _ANSWERS[function]
        if call.name in _STAND_INS:
            return _STAND_INS[call.name](function, call)
        pin = call.kwargs.pop("pin_memory", False)
        result = self._move(function, call, call.move) if call.move else super().run(function, call)
        if pin:
            _pinned[_memory(result)] = True
        elif call.name == "type" and isinstance(result, str) and self.holds(args[0]):
            return result.replace("torch.", "torch.cuda.")
        elif call.name in _LENGTHS_STAY_ON_HOST:
            _place(result[1], on_gpu=False)
        elif call.name == "__deepcopy__" or function == _GRAD:
            _place(result, on_gpu=self.holds(args[0]))
        return result

    def _move(self, function: Callable[..., Any], call: Call, move: Move) -> Any:
        args, kwargs = list(call.args), dict(call.kwargs)
        if call.name == "cuda":
            layout = kwargs.get("memory_format", torch.preserve_format)
            function, args, kwargs = torch.Tensor.to, args[:1], {"memory_format": layout}
        elif call.name == "type" and move.to_gpu:
            args, kwargs = [args[0], type_name(call.argument(1, "dtype")).replace(".cuda", "")], {}
        elif call.name == "to" and is_gpu(call.argument(1, "")):
            args[1] = "cpu"
        elif is_gpu(kwargs.get("device")) or (move.to_gpu and function in FACTORIES):
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        if self.holds(move.source) != move.to_gpu and _borrows(result, move.source, call):
            result = result.to(copy=True)
        _place(result, on_gpu=move.to_gpu)
        return result


def _memory(tensor: Any) -> Any:
    """What bears a tensor's mark: its storage, or the tensor itself if it has none."""
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def _place(result: Any, *, on_gpu: bool) -> None:
    for tensor in tensors_in(result):
        if on_gpu:
            _on_gpu[_memory(tensor)] = True
        else:
            _on_gpu.pop(_memory(tensor), None)


def _borrows(result: Any, source: Any, call: Call) -> bool:
    """Whether the host let the result share memory that a real transfer would have copied."""
    if isinstance(source, torch.Tensor):
        return _memory(result) is _memory(source)
    return call.name in ("as_tensor", "asarray") and not result.requires_grad


def _name_device(function: Callable[..., Any], call: Call) -> Any:
    """A bare index means CUDA, which PyTorch knows only where it has a GPU."""

    def named(value: Any) -> Any:
        return f"cuda:{value}" if type(value) is int else value

    kwargs = {key: named(it) if key == "device" else it for key, it in call.kwargs.items()}
    return function(*map(named, call.args[:1]), *call.args[1:], **kwargs)


def _pin(function: Callable[..., Any], call: Call) -> Any:
    tensor = call.args[0]
    if _memory(tensor) not in _pinned:
        tensor = tensor.clone()
        _pinned[_memory(tensor)] = True
    return tensor


_STAND_INS: dict[str, Callable[[Callable[..., Any], Call], Any]] = {
    "device": _name_device,
    "_parse_to": _name_device,
    "pin_memory": _pin,
    "is_pinned": lambda function, call: _memory(call.args[0]) in _pinned,
    "record_stream": lambda function, call: None,
}
