"""Workers of pools and DataLoaders, which are killed without warning once their work is in."""

from truelap.capture.source import Source


class WorkerSource(Source):
    """Flushes before a worker sends anything, so the laps behind a result are on disk first."""

    MODULE = "multiprocessing.connection"
    RECORDS = ("operators", "fallbacks")

    def attach(self) -> None:
        """Every pipe and queue sends through this one method. Only a worker pays for the patch."""
        if self.session.is_worker:
            self.patches.undo()
            self.patches.before(self.module.Connection, "_send_bytes", self.session.flush)

    def forget(self) -> None:
        """A forked child is a worker."""
        self.attach()
