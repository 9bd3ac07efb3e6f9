"""PyTorch's accelerator, whichever it was built for."""

from types import ModuleType


def accelerator(torch: ModuleType) -> str | None:
    """The device type that this PyTorch can drive, whether or not the machine has one."""
    device = torch.accelerator.current_accelerator()
    return device.type if device else None


def synchronize(torch: ModuleType) -> None:
    """Wait for each device that the program has used. Touching another would initialise it."""
    kind = accelerator(torch)
    backend = getattr(torch, kind, None) if kind else None
    if backend is None or not getattr(backend, "is_initialized", lambda: False)():
        return
    for index in range(torch.accelerator.device_count()):
        if kind != "cuda" or torch._C._cuda_hasPrimaryContext(index):
            torch.accelerator.synchronize(index)
