"""Make host tensors pass for CUDA tensors, by marking those that would be on the GPU.

The mark is on the storage, so views, `.data` and parameters share it as they share a device.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from truelap.syncs.calls import FACTORIES, Call, Gpu, Transfer, is_gpu, tensors_in, type_name

DEVICE = torch.device("cuda", 0)

_GPU_PROPERTIES = {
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


class FakeGpu(Gpu):
    """A GPU that runs each call on the host, and tracks where its result would have been."""

    def on_gpu(self, value: Any) -> bool:
        """Return whether a value is a tensor that would be on the GPU."""
        return isinstance(value, torch.Tensor) and _storage(value) in _on_gpu

    def storage_on_gpu(self, storage: Any) -> bool:
        """Return whether an untyped storage would be on the GPU."""
        return storage in _on_gpu

    def mark_storage(self, storage: Any) -> None:
        """Mark an untyped storage as being on the GPU."""
        _on_gpu[storage] = True

    def mark_results(self, result: Any, inputs: list[Any]) -> None:
        """Mark an operator's new tensors. An input that it changed in place stays where it was."""
        for tensor in tensors_in(result):
            storage = _storage(tensor)
            if tensor.is_cpu and not any(storage is _storage(given) for given in inputs):
                _on_gpu[storage] = True

    def run(self, function: Callable[..., Any], call: Call) -> Any:
        """Make a Python call on the host, and answer as a GPU would have."""
        args = call.args
        if function in _GPU_PROPERTIES and args and self.on_gpu(args[0]):
            return _GPU_PROPERTIES[function]
        if call.name in _REPLACEMENTS:
            return _REPLACEMENTS[call.name](function, call)
        pin = call.kwargs.pop("pin_memory", False)
        if call.transfer:
            result = self._run_transfer(function, call, call.transfer)
        else:
            result = super().run(function, call)
        if pin:
            _pinned[_storage(result)] = True
        elif call.name == "type" and isinstance(result, str) and self.on_gpu(args[0]):
            return result.replace("torch.", "torch.cuda.")
        elif call.name in _LENGTHS_STAY_ON_HOST:
            _mark(result[1], on_gpu=False)
        elif call.name == "__deepcopy__" or function == _GRAD:
            _mark(result, on_gpu=self.on_gpu(args[0]))
        return result

    def _run_transfer(self, function: Callable[..., Any], call: Call, transfer: Transfer) -> Any:
        args, kwargs = list(call.args), dict(call.kwargs)
        if call.name == "cuda":
            layout = kwargs.get("memory_format", torch.preserve_format)
            function, args, kwargs = torch.Tensor.to, args[:1], {"memory_format": layout}
        elif call.name == "type" and transfer.to_gpu:
            args, kwargs = [args[0], type_name(call.argument(1, "dtype")).replace(".cuda", "")], {}
        elif call.name == "to" and is_gpu(call.argument(1, "")):
            args[1] = "cpu"
        elif is_gpu(kwargs.get("device")) or (transfer.to_gpu and function in FACTORIES):
            kwargs["device"] = "cpu"
        result = function(*args, **kwargs)
        changes_device = self.on_gpu(transfer.source) != transfer.to_gpu
        if changes_device and _shares_memory(result, transfer.source, call):
            result = result.to(copy=True)
        _mark(result, on_gpu=transfer.to_gpu)
        return result


def _storage(tensor: Any) -> Any:
    """Return what carries a tensor's mark: its storage, or the tensor itself if it has none."""
    with torch._C.DisableTorchFunction():
        while torch._C._functorch.is_functorch_wrapped_tensor(tensor):
            tensor = torch._C._functorch.get_unwrapped(tensor)
        return tensor.untyped_storage() if torch._C._has_storage(tensor) else tensor


def _mark(result: Any, *, on_gpu: bool) -> None:
    for tensor in tensors_in(result):
        if on_gpu:
            _on_gpu[_storage(tensor)] = True
        else:
            _on_gpu.pop(_storage(tensor), None)


def _shares_memory(result: Any, source: Any, call: Call) -> bool:
    """Return whether the result shares memory that a real transfer would have copied."""
    if isinstance(source, torch.Tensor):
        return _storage(result) is _storage(source)
    return call.name in ("as_tensor", "asarray") and not result.requires_grad


def _name_device(function: Callable[..., Any], call: Call) -> Any:
    """Call with a device index spelt as `cuda:N`, which PyTorch infers only if it has a GPU."""

    def named(value: Any) -> Any:
        return f"cuda:{value}" if type(value) is int else value

    kwargs = {key: named(arg) if key == "device" else arg for key, arg in call.kwargs.items()}
    return function(*map(named, call.args[:1]), *call.args[1:], **kwargs)


def _pin(function: Callable[..., Any], call: Call) -> Any:
    tensor = call.args[0]
    if _storage(tensor) not in _pinned:
        tensor = tensor.clone()
        _pinned[_storage(tensor)] = True
    return tensor


_REPLACEMENTS: dict[str, Callable[[Callable[..., Any], Call], Any]] = {
    "device": _name_device,
    "_parse_to": _name_device,
    "pin_memory": _pin,
    "is_pinned": lambda function, call: _storage(call.args[0]) in _pinned,
    "record_stream": lambda function, call: None,
}
