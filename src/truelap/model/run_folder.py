"""The layout of a run folder, which capture writes and readers read.

RUN/run.json                       the command and the host
RUN/PROCESS/journal.jsonl          one record a line: notes, versions, finished windows
RUN/PROCESS/window-TIME/SOURCE.*   each framework's own trace of one stretch of time
"""

from pathlib import Path

RUN_FILE = "run.json"
JOURNAL = "journal.jsonl"
WINDOW_PREFIX = "window-"
THREAD_MARK = "truelap.thread "
"""Starts an annotation that gives a thread's id, where a trace has ids of its own."""


def is_run(folder: Path) -> bool:
    """Whether a folder holds one run."""
    return (folder / RUN_FILE).is_file() and any(folder.glob(f"*/{JOURNAL}"))
