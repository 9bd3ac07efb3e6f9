"""`torch.cuda` and `torch.accelerator`, as on a machine with one GPU.

Each of their functions is answered here, or works without a GPU, or is refused by name.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn

import torch

from truelap.capture.process.patches import Around, Patches
from truelap.syncs.calls import type_name
from truelap.syncs.fake_cuda import objects
from truelap.syncs.place import stack

Refuse = Callable[[str], NoReturn]

_PROPERTIES = SimpleNamespace(
    name="truelap stand-in", major=8, minor=0, total_memory=80 << 30, multi_processor_count=108
)
_STREAM = objects.Stream()


def _each(names: str, answer: object) -> dict[str, object]:
    return dict.fromkeys(names.split(), answer)


_ANSWERS = {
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
    **_each("device device_of device_index stream StreamContext", objects.Context),
    "Event": objects.Event,
    "Stream": objects.Stream,
}
_WORK_ANYWHERE = (
    "is_initialized memory_stats memory_stats_as_nested_dict memory_cached max_memory_cached "
    "get_rng_state get_rng_state_all initial_seed get_device_capability"
)
_REFUSED_CLASSES = ("CUDAGraph", "graph", "Graph", "MemPool", "ExternalStream", "GreenContext")


def stand_in_for_cuda(patches: Patches, refuse: Refuse) -> None:
    """Make PyTorch report one GPU, until the patches are undone."""
    for module in (torch.cuda, torch.cuda.memory, torch.cuda.random, torch.accelerator):
        for name in module.__all__:
            _stand_in(patches, module, name, refuse)
        if hasattr(module, "_lazy_init"):
            patches.wrap(module, "_lazy_init", lambda original: refuse(_entry_point()))
    _answer(patches, torch.cuda, "get_device_capability", (_PROPERTIES.major, _PROPERTIES.minor))
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        _answer(patches, torch.cuda.nvtx, name, 0)
    _replace(patches, torch.cuda.nvtx, "range", _nvtx_range)
    for name in ("start", "stop"):
        _answer(patches, torch.cuda.profiler, name, None)
    _answer(patches, torch.backends.cudnn, "is_acceptable", False)
    # A program that prefers Apple's GPU must still choose the one that is watched.
    _answer(patches, torch.backends.mps, "is_available", False)
    for name in ("Event", "Stream"):
        _replace(patches, torch, name, _CLASSES[name])
    _stand_in_for_randomness(patches)
    _refuse_by_argument(patches, refuse)


def _stand_in(patches: Patches, module: Any, name: str, refuse: Refuse) -> None:
    def refused(*args: Any, **kwargs: Any) -> NoReturn:
        refuse(f"{module.__name__}.{name}")

    if name in _ANSWERS:
        _answer(patches, module, name, _ANSWERS[name])
    elif name in _CLASSES:
        _replace(patches, module, name, _CLASSES[name])
    elif name in _REFUSED_CLASSES:
        _replace(patches, module, name, type(name, (), {"__new__": refused}))
    elif name.endswith("Tensor"):
        _replace(patches, module, name, objects.tensor_type(name))
    elif inspect.isfunction(getattr(module, name)) and name not in _WORK_ANYWHERE.split():
        patches.wrap(module, name, refused)


def _stand_in_for_randomness(patches: Patches) -> None:
    """All random numbers come from the host's generator, which programs also seed and save."""
    _replace(patches, torch, "Generator", objects.Generator)
    for module in (torch.cuda, torch.cuda.random):
        patches.wrap(module, "get_rng_state", lambda *args, **kwargs: torch.get_rng_state())
        patches.wrap(module, "get_rng_state_all", lambda original: [torch.get_rng_state()])
        patches.wrap(module, "initial_seed", lambda original: torch.initial_seed())


def _refuse_by_argument(patches: Patches, refuse: Refuse) -> None:
    def join(original: Around, backend: Any = None, *args: Any, **kwargs: Any) -> Any:
        if "nccl" in str(backend).lower():
            refuse("torch.distributed.init_process_group with NCCL")
        return original(backend, *args, **kwargs)

    def set_type(original: Around, t: Any) -> Any:
        if ".cuda." in type_name(t):
            refuse("torch.set_default_tensor_type with a CUDA type")
        return original(t)

    patches.wrap(torch, "set_default_tensor_type", set_type)
    if torch.distributed.is_available():
        patches.wrap(torch.distributed, "init_process_group", join)


def _entry_point() -> str:
    """The function of PyTorch's through which the program has come to start CUDA."""
    name = "a CUDA call on this line"
    for frame in stack():
        module = frame.f_globals.get("__name__", "")
        if module.partition(".")[0] != "torch":
            break
        name = f"{module}.{frame.f_code.co_qualname}"
    return name


@contextmanager
def _nvtx_range(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def _answer(patches: Patches, owner: object, name: str, answer: object) -> None:
    patches.wrap(owner, name, lambda *args, **kwargs: answer)


def _replace(patches: Patches, owner: object, name: str, value: object) -> None:
    original = getattr(owner, name)
    setattr(owner, name, value)
    patches.on_undo(lambda: setattr(owner, name, original))
