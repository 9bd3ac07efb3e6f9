"""What PyTorch says of the job: the steps of its optimisers, and the rank of this process."""

import sys
from typing import Any

from truelap.capture.source import Source
from truelap.timing.compiling import nothing, when_compiled


class TrainingSource(Source):
    """Has no trace of its own."""

    MODULE = "torch"

    def attach(self) -> None:
        """Hear of each optimiser's steps, and of the default process group."""

        @when_compiled(nothing)
        def stepped(optimiser: object, *_: Any) -> None:
            self.session.attempt(self, lambda: self.session.windows.end_step(optimiser))

        optimisers = sys.modules["torch.optim.optimizer"]
        self.patches.on_undo(optimisers.register_optimizer_step_post_hook(stepped).remove)
        groups = sys.modules.get("torch.distributed.distributed_c10d")
        if hasattr(groups, "_update_default_pg"):
            # `init_process_group` calls this, however the program imported that.
            self.patches.after(groups, "_update_default_pg", self.safely(self._find_rank))
            self._find_rank()

    def _find_rank(self) -> None:
        distributed = self.module.distributed
        if distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            self.session.take_rank(rank)
            if self.session.is_block and ranks > 1:
                message = f"This is rank {rank} of {ranks:,}. `truelap run` compares all the ranks."
                self.session.note("one-rank", message)
