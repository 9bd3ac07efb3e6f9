"""The other processes of a `torch.distributed` job."""

import sys


def initialized() -> bool:
    """Whether this process has joined a `torch.distributed` group."""
    distributed = sys.modules.get("torch.distributed")
    return bool(distributed and distributed.is_available() and distributed.is_initialized())


def get_world_size() -> int:
    """How many ranks there are: 1 outside a distributed job."""
    return int(sys.modules["torch.distributed"].get_world_size()) if initialized() else 1


def barrier() -> None:
    """Wait until every rank has got here."""
    if get_world_size() > 1:
        sys.modules["torch.distributed"].barrier()
