"""Finds where a PyTorch program's steps end, and which rank it is."""

import sys
from functools import partial
from typing import Any

from truelap.capture.source import Source
from truelap.timing.compiling import nothing, when_compiled


class TrainingSource(Source):
    """Reports optimisers' steps and this process's rank, even if the profiler has failed."""

    MODULE = "torch"

    def attach(self) -> None:
        """Hook each optimiser's step, and the creation of the default process group."""

        @when_compiled(nothing)
        def after_step(optimiser: object, *_: Any) -> None:
            self.attempt(self.context.windows.end_step, optimiser)

        optimisers = sys.modules["torch.optim.optimizer"]
        self.patches.on_undo(optimisers.register_optimizer_step_post_hook(after_step).remove)
        groups = sys.modules.get("torch.distributed.distributed_c10d")
        if hasattr(groups, "_update_default_pg"):
            # `init_process_group` calls this, however the program imported that.
            self.patches.after(groups, "_update_default_pg", partial(self.attempt, self._find_rank))
            self._find_rank()

    def _find_rank(self) -> None:
        distributed = self.module.distributed
        if distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            self.context.set_rank(rank)
            if self.context.process.is_block and ranks > 1:
                message = f"This is rank {rank} of {ranks:,}. `truelap run` compares all the ranks."
                self.context.note("one-rank", message)
