"""Start and stop a search for syncs: its watcher, its patches, and a real or a fake GPU."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, NoReturn

import torch

from truelap.capture.process.patches import Around, Patches
from truelap.errors import TruelapError
from truelap.syncs.calls import Call, Gpu
from truelap.syncs.causes import Cause
from truelap.syncs.fake_cuda.patches import fake_cuda
from truelap.syncs.fake_cuda.tensors import FakeGpu
from truelap.syncs.source import current_location
from truelap.syncs.tally import Tally
from truelap.syncs.watcher import Watcher

_watcher: Watcher | None = None


@contextmanager
def searching(tally: Tally) -> Iterator[None]:
    """Count the syncs of a block. A search inside another shares its watcher."""
    with ExitStack() as stack:
        watcher = _watcher or stack.enter_context(_watching())
        tally.predicted = isinstance(watcher.gpu, FakeGpu)
        watcher.tallies.append(tally)
        stack.callback(watcher.tallies.remove, tally)
        yield


@contextmanager
def _watching() -> Iterator[Watcher]:
    global _watcher
    # Unlike is_available(), counting devices does not start the driver.
    watcher = Watcher(Gpu() if torch.cuda.device_count() else FakeGpu())
    patches = Patches()
    # A compiled function that first runs under a dispatch mode would stay eager for good.
    # This also loads the compiler now, so that it never remembers a fake GPU.
    with torch.compiler.set_stance("force_eager"), watcher.calls, watcher.operators:
        try:
            _watcher = watcher
            if isinstance(watcher.gpu, FakeGpu):
                fake_cuda(patches, watcher.gpu, lambda name: _refuse(watcher, name))
            _follow_threads_and_backward(patches, watcher)
            _watch_hidden_syncs(patches, watcher)
            yield watcher
        finally:
            _watcher = None
            patches.undo()


def _refuse(watcher: Watcher, name: str) -> NoReturn:
    message = (
        f"{current_location()}: {name} needs a real GPU, and truelap cannot stand in for it; "
        "switch that call off for this check, or run the check on a GPU"
    )
    for tally in watcher.tallies:
        tally.refused = message
        tally.note("refused", f"The search may be incomplete: {message}.")
    raise TruelapError(message)


def _follow_threads_and_backward(patches: Patches, watcher: Watcher) -> None:
    """Enter the modes in new threads, which have none, and in backward, where one is off."""

    def in_thread(run: Around, thread: threading.Thread) -> None:
        with watcher.calls, watcher.watching_operators():
            run(thread)

    def in_backward(run: Around, /, *args: Any, **kwargs: Any) -> Any:
        is_on = watcher.calls in torch.overrides._get_current_function_mode_stack()
        with (
            nullcontext() if is_on else watcher.calls,
            watcher.inside(Call("backward", args)),
            # A GPU's own backward thread has none of the user's lines on its stack.
            torch.autograd.set_multithreading_enabled(False),
        ):
            return run(*args, **kwargs)

    patches.wrap(threading.Thread, "_bootstrap_inner", in_thread)
    patches.wrap(torch.autograd, "_engine_run_backward", in_backward)


def _watch_hidden_syncs(patches: Patches, watcher: Watcher) -> None:
    """Count what neither mode sees: `synchronize`, and the copies of `torch.save` and pickle."""

    def synchronize(original: Around, /, *args: Any, **kwargs: Any) -> Any:
        with watcher.inside(Call("synchronize")):
            watcher.count_sync(Cause.EXPLICIT, "synchronize")
        return original(*args, **kwargs)

    def save(original: Around, /, *args: Any, **kwargs: Any) -> Any:
        with watcher.inside(Call("save")):
            return original(*args, **kwargs)

    def locate(original: Around, storage: Any) -> Any:
        if watcher.gpu.storage_on_gpu(storage):
            watcher.count_sync(Cause.SAVE, "save")
        return original(storage)

    for owner in (torch.cuda, torch.accelerator, torch.cuda.Stream, torch.cuda.Event):
        patches.wrap(owner, "synchronize", synchronize)
    patches.wrap(torch.serialization, "_save", save)
    patches.wrap(torch.serialization, "_legacy_save", save)
    patches.wrap(torch.serialization, "location_tag", locate)
