"""Patch PyTorch to behave as on a machine with one GPU.

Each function of `torch.cuda` and `torch.accelerator` gets a fixed answer here, or works without
a GPU, or is refused by name. Library code that would notice the fake GPU is patched too.
"""

import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from torch.utils import checkpoint

from truelap.capture.process.patches import Around, Patches
from truelap.syncs.calls import is_gpu, tensors_in, type_name
from truelap.syncs.fake_cuda import objects
from truelap.syncs.fake_cuda.tensors import DEVICE, FakeGpu
from truelap.syncs.source import program_frames

Refuse = Callable[[str], NoReturn]

_PROPERTIES = SimpleNamespace(
    name="truelap stand-in", major=8, minor=0, total_memory=80 << 30, multi_processor_count=108
)
_STREAM = objects.Stream()
# Their GPU defaults have the same syncs as their CPU defaults, but round differently.
_ROUND_DIFFERENTLY = ("torch.optim.nadam", "torch.optim.radam")


def _each(names: str, answer: object) -> dict[str, object]:
    return dict.fromkeys(names.split(), answer)


_RETURN_VALUES = {
    **_each("is_available is_bf16_supported is_tf32_supported", True),
    **_each("is_current_stream_capturing can_device_access_peer", False),
    **_each("current_device current_device_index current_device_idx get_sync_debug_mode", 0),
    **_each("memory_allocated max_memory_allocated memory_reserved max_memory_reserved", 0),
    **_each("current_stream default_stream", _STREAM),
    **_each("mem_get_info get_memory_info", (_PROPERTIES.total_memory,) * 2),
    **_each("init synchronize set_device set_device_index set_device_idx set_stream", None),
    **_each("manual_seed manual_seed_all seed seed_all set_rng_state set_rng_state_all", None),
    **_each("empty_cache empty_host_cache ipc_collect set_per_process_memory_fraction", None),
    **_each("reset_peak_memory_stats reset_accumulated_memory_stats set_sync_debug_mode", None),
    **_each("reset_max_memory_allocated reset_max_memory_cached", None),
    "device_count": 1,
    "current_accelerator": torch.device("cuda"),
    "get_device_name": _PROPERTIES.name,
    "get_device_properties": _PROPERTIES,
    "get_arch_list": ["sm_80"],
    "memory_summary": "",
}
_CLASSES = {
    **_each("device device_of device_index stream StreamContext", objects.NoOpContext),
    "Event": objects.Event,
    "Stream": objects.Stream,
}
_WORK_WITHOUT_GPU = (
    "is_initialized memory_stats memory_stats_as_nested_dict memory_cached max_memory_cached "
    "get_rng_state get_rng_state_all initial_seed get_device_capability"
)
_REFUSED_CLASSES = ("CUDAGraph", "graph", "Graph", "MemPool", "ExternalStream", "GreenContext")


def fake_cuda(patches: Patches, gpu: FakeGpu, refuse: Refuse) -> None:
    """Make PyTorch report one GPU, until the patches are undone."""
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.accelerator):
        for name in module.__all__:
            _patch_name(patches, module, name, refuse)
        if hasattr(module, "_lazy_init"):
            patches.wrap(module, "_lazy_init", lambda original: refuse(_entry_point()))
    _stub(patches, torch.cuda, "get_device_capability", (_PROPERTIES.major, _PROPERTIES.minor))
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        _stub(patches, torch.cuda.nvtx, name, 0)
    _replace(patches, torch.cuda.nvtx, "range", _nvtx_range)
    for name in ("start", "stop"):
        _stub(patches, torch.cuda.profiler, name, None)
    _stub(patches, torch.backends.cudnn, "is_acceptable", False)
    # A program that prefers Apple's GPU must still choose the one that is watched.
    _stub(patches, torch.backends.mps, "is_available", False)
    for name in ("Event", "Stream"):
        _replace(patches, torch, name, _CLASSES[name])
    _patch_randomness(patches)
    _refuse_by_argument(patches, refuse)
    _patch_libraries(patches, gpu)


def _patch_name(patches: Patches, module: Any, name: str, refuse: Refuse) -> None:
    def refused(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{module.__name__}.{name}")

    if name in _RETURN_VALUES:
        _stub(patches, module, name, _RETURN_VALUES[name])
    elif name in _CLASSES:
        _replace(patches, module, name, _CLASSES[name])
    elif name in _REFUSED_CLASSES:
        _replace(patches, module, name, type(name, (), {"__new__": refused}))
    elif name.endswith("Tensor"):
        _replace(patches, module, name, objects.tensor_type(name))
    elif inspect.isfunction(getattr(module, name)) and name not in _WORK_WITHOUT_GPU.split():
        patches.wrap(module, name, refused)


def _patch_randomness(patches: Patches) -> None:
    """Serve all random numbers from the host's generator, which programs also seed and save."""
    _replace(patches, torch, "Generator", objects.Generator)
    for module in (torch.cuda, torch.cuda.random):
        patches.wrap(module, "get_rng_state", lambda *args, **kwargs: torch.get_rng_state())
        patches.wrap(module, "get_rng_state_all", lambda original: [torch.get_rng_state()])
        patches.wrap(module, "initial_seed", lambda original: torch.initial_seed())


def _refuse_by_argument(patches: Patches, refuse: Refuse) -> None:
    def init_group(original: Around, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(backend).lower():
            refuse("torch.distributed.init_process_group with NCCL")
        return original(backend, *args, **kwargs)

    def set_type(original: Around, t: Any) -> Any:
        if ".cuda." in type_name(t):
            refuse("torch.set_default_tensor_type with a CUDA type")
        return original(t)

    patches.wrap(torch, "set_default_tensor_type", set_type)
    if torch.distributed.is_available():
        patches.wrap(torch.distributed, "init_process_group", init_group)


def _entry_point() -> str:
    """Return the outermost PyTorch function through which the program is starting CUDA."""
    name = "a CUDA call on this line"
    for frame in program_frames():
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] != "torch":
            break
        name = f"{module}.{frame.f_code.co_qualname}"
    return name


@contextmanager
def _nvtx_range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _stub(patches: Patches, owner: object, name: str, answer: object) -> None:
    patches.wrap(owner, name, lambda *args, **kwargs: answer)


def _replace(patches: Patches, owner: object, name: str, value: object) -> None:
    original = getattr(owner, name)
    setattr(owner, name, value)
    patches.on_undo(lambda: setattr(owner, name, original))


def _patch_libraries(patches: Patches, gpu: FakeGpu) -> None:
    """Patch optimisers, `torch.load`, `DataParallel` and activation checkpoints."""

    def group(original: Around, /, *args: Any, **kwargs: Any) -> Any:
        return {
            (DEVICE if any(map(gpu.on_gpu, tensors_in(lists[0]))) else device, dtype): lists
            for (device, dtype), lists in original(*args, **kwargs).items()
        }

    def restore(original: Around, storage: Any, location: str) -> Any:
        if not is_gpu(location):
            return original(storage, location)
        gpu.mark_storage(storage)
        return storage

    def scatter(original: Around, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return (tensor.cuda(non_blocking=True),)

    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", group)
    for name in _ROUND_DIFFERENTLY:
        _stub(patches, sys.modules[name], "_default_to_fused_or_foreach", (False, False))
    patches.wrap(torch.serialization, "default_restore_location", restore)
    patches.wrap(torch.nn.parallel.comm, "scatter", scatter)
    patches.wrap(torch.nn.parallel._functions, "_get_stream", lambda *args: objects.Stream())
    _compare_real_devices(patches)
    # Transformers would download CUDA kernels for a model on a GPU, and they cannot run here.
    if "USE_HUB_KERNELS" not in os.environ:
        os.environ["USE_HUB_KERNELS"] = "NO"
        patches.on_undo(lambda: os.environ.pop("USE_HUB_KERNELS", None))  # type: ignore[arg-type]


def _compare_real_devices(patches: Patches) -> None:
    """Show a checkpoint real devices: it notes them inside a call, and checks them outside one."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]

    def describe_real(tensor: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return describe(tensor)

    checks["default"] = describe_real
    patches.on_undo(lambda: checks.update(default=describe))
