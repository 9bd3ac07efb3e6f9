"""The reasons for which a call waits for the GPU, each with its usual remedy."""

from enum import Enum


class Cause(Enum):
    """A kind of sync. Its value is the advice."""

    VALUE = (
        "Reads a value back. Keep it as a tensor (total += loss.detach()), and read it once "
        "every so many steps."
    )
    BRANCH = (
        "Python needs the value to choose a branch. Use torch.where, or torch._assert_async for "
        "a check, or test less often."
    )
    NUMBER = (
        "A tensor is used as an index, a size or a plain number. Pass a Python number, or index "
        "with a tensor of one dimension (x[i[None]], gather)."
    )
    TEXT = "Printing a tensor reads it back. Log less often, or log detached tensors later."
    DOWNLOAD = (
        "Copies to the host and waits. Gather results on the GPU and copy once, or copy with "
        "non_blocking=True and synchronize before reading."
    )
    ELEMENTS = "Reads each tensor in the list back. Use torch.stack."
    SAVE = "Saving copies each tensor to the host. Save less often."
    MASK = (
        "The host must learn how many elements the mask selects. Keep the shape fixed with "
        "torch.where, masked_fill or a product with the mask."
    )
    SIZE = (
        "The size of the result depends on the data. Use a form of fixed size (torch.where with "
        "three arguments, scatter_add_, nonzero_static), or do this on the host before the upload."
    )
    ONE_HOT = "Reads the largest label to size the result. Pass num_classes."
    REPEAT = "Reads the sum of the repeats to size the result. Pass output_size."
    RANGE = "Reads the range of the data. Pass min and max."
    STD = "Checks std on the host. Use mean + std * torch.randn_like(std)."
    CHECK = (
        "Checks for errors on the host. Use the _ex form where there is one (inv_ex, solve_ex, "
        "cholesky_ex), or batch the matrices into one call."
    )
    INTERNAL = "This operator waits inside its CUDA implementation. Call it less often."
    UPLOAD = (
        "A blocking upload waits for all queued work. Pass non_blocking=True, from pinned memory "
        "(DataLoader(pin_memory=True)), or make the tensor once, outside the loop."
    )
    HOST_INDEX = (
        "The index is a list or a host tensor, and is uploaded each time. Use a slice, or put "
        "the index on the GPU once."
    )
    HOST_VALUE = (
        "The assigned value is uploaded each time. Use fill_, index_fill_ or a value that is "
        "already on the GPU."
    )
    EXPLICIT = "Waits on purpose. Remove it unless it is there for timing."
    SCALER = (
        "GradScaler reads back whether the gradients overflowed. An optimiser with fused=True "
        "needs no such read, and bfloat16 needs no scaler."
    )
    VALIDATION = "A distribution checks its arguments on the host. Pass validate_args=False."


UPLOADS = frozenset({Cause.UPLOAD, Cause.HOST_INDEX, Cause.HOST_VALUE})
"""Every program must upload its model and its data, so these count only in a loop."""

_BY_LIBRARY = {"torch/amp/grad_scaler.py": Cause.SCALER, "torch/distributions/": Cause.VALIDATION}


def advice(cause: Cause, library_line: str | None) -> str:
    """Return what to try. A read inside a library cannot be rewritten, but may have a switch."""
    if library_line and cause in (Cause.VALUE, Cause.BRANCH):
        known = (_BY_LIBRARY[path] for path in _BY_LIBRARY if library_line.startswith(path))
        cause = next(known, cause)
    return cause.value
