"""The parts of libraries that would see through a pretended GPU, or behave differently on one."""

import os
import sys
from typing import Any

import torch
from torch.utils import checkpoint

from truelap.capture.process.patches import Around, Patches
from truelap.syncs.calls import is_gpu, tensors_in
from truelap.syncs.fake_cuda.objects import Stream
from truelap.syncs.fake_cuda.tensors import DEVICE, PretendGpu

# Their GPU defaults have the same syncs as their CPU defaults, but round differently.
_ROUND_DIFFERENTLY = ("torch.optim.nadam", "torch.optim.radam")


def keep_up_the_pretence(patches: Patches, gpu: PretendGpu) -> None:
    """Patch optimisers, `torch.load`, `DataParallel` and activation checkpoints."""

    def group(original: Around, /, *args: Any, **kwargs: Any) -> Any:
        return {
            (DEVICE if any(map(gpu.holds, tensors_in(lists[0]))) else device, dtype): lists
            for (device, dtype), lists in original(*args, **kwargs).items()
        }

    def restore(original: Around, storage: Any, location: str) -> Any:
        if not is_gpu(location):
            return original(storage, location)
        gpu.adopt_storage(storage)
        return storage

    def scatter(original: Around, tensor: Any, *args: Any, **kwargs: Any) -> Any:
        return (tensor.cuda(non_blocking=True),)

    patches.wrap(torch._C, "_group_tensors_by_device_and_dtype", group)
    for name in _ROUND_DIFFERENTLY:
        patches.wrap(sys.modules[name], "_default_to_fused_or_foreach", _neither)
    patches.wrap(torch.serialization, "default_restore_location", restore)
    patches.wrap(torch.nn.parallel.comm, "scatter", scatter)
    patches.wrap(torch.nn.parallel._functions, "_get_stream", lambda *args: Stream())
    _compare_real_devices(patches)
    # Transformers would download CUDA kernels for a model on a GPU, and they cannot run here.
    if "USE_HUB_KERNELS" not in os.environ:
        os.environ["USE_HUB_KERNELS"] = "NO"
        patches.on_undo(_allow_hub_kernels)


def _allow_hub_kernels() -> None:
    os.environ.pop("USE_HUB_KERNELS", None)


def _neither(*args: Any, **kwargs: Any) -> tuple[bool, bool]:
    return False, False


def _compare_real_devices(patches: Patches) -> None:
    """A checkpoint notes each tensor's device inside a call, and checks it outside one."""
    checks = checkpoint._allowed_determinism_checks_to_fns
    describe = checks["default"]

    def describe_truly(tensor: Any) -> Any:
        with torch._C.DisableTorchFunction():
            return describe(tensor)

    checks["default"] = describe_truly
    patches.on_undo(lambda: checks.update(default=describe))
