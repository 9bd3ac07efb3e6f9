"""Finds where a PyTorch program's loop begins, where its steps end, and which rank it is."""

import sys
from functools import partial
from typing import Any

from truelap.capture.process.stacks import never_compiled
from truelap.capture.source import Source
from truelap.timing.compiling import nothing, when_compiled


class TrainingSource(Source):
    """Reports optimisers' steps and this process's rank, even if the profiler has failed."""

    MODULE = "torch"

    def attach(self) -> None:
        """Hook each optimiser's step, the first backward pass and the default process group."""
        add_hook = sys.modules["torch.optim.optimizer"].register_optimizer_step_post_hook
        self.patches.on_undo(add_hook(self._end_step).remove)
        self._make_grads = self.module.autograd._make_grads
        self.module.autograd._make_grads = self._before_first_backward
        self.patches.on_undo(self._forget_backward)
        groups = sys.modules.get("torch.distributed.distributed_c10d")
        if hasattr(groups, "_update_default_pg"):
            # `init_process_group` calls this, however the program imported that.
            self.patches.after(groups, "_update_default_pg", partial(self.attempt, self._find_rank))
            self._find_rank()

    @when_compiled(nothing)
    @never_compiled
    def _end_step(self, optimiser: object, args: object, kwargs: object) -> None:
        self.attempt(self.context.windows.end_step, optimiser)

    @never_compiled
    def _before_first_backward(self, *args: Any, **kwargs: Any) -> Any:
        """Stand in, once, for a helper that `backward` and `grad` call before autograd runs."""
        self._forget_backward()
        self.attempt(self.context.windows.begin_backward)
        return self._make_grads(*args, **kwargs)

    def _forget_backward(self) -> None:
        if self.module.autograd._make_grads == self._before_first_backward:
            self.module.autograd._make_grads = self._make_grads

    def _find_rank(self) -> None:
        distributed = self.module.distributed
        if distributed.is_initialized():
            rank, ranks = distributed.get_rank(), distributed.get_world_size()
            self.context.set_rank(rank)
            if self.context.process.is_block and ranks > 1:
                message = f"This is rank {rank} of {ranks:,}. `truelap run` compares all the ranks."
                self.context.note("one-rank", message)
