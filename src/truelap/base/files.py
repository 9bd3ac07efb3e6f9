"""Check output paths, and write files atomically so that a failure loses nothing."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from truelap.errors import TruelapError


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or is also an input."""
    folder = Path(os.path.realpath(path) if os.path.islink(path) else path).parent
    if not os.path.isdir(folder):
        raise TruelapError(f"{path}: the folder {folder} does not exist; create it first")
    if not os.access(folder, os.W_OK):
        raise TruelapError(f"{path}: the folder {folder} is not writable")
    with _explaining_errors(path), suppress(FileNotFoundError):
        path.stat()
        _check_replaceable(path, inputs)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file beside `path`, which replaces `path` only once it is complete."""
    target = Path(os.path.realpath(path))  # A link is written through, so that it stays a link.
    draft = target.with_name(f".truelap-{secrets.token_hex(6)}.part")
    with _explaining_errors(path):
        try:
            with draft.open("xb") as file:
                # A private file stays private. A new one has no mode to copy.
                with suppress(OSError):
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)


def _check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    if not path.is_file():
        what = "a folder" if path.is_dir() else "not a plain file"
        raise TruelapError(f"{path}: is {what}; give a file name")
    if any(source.exists() and path.samefile(source) for source in inputs):
        raise TruelapError(f"{path}: is also an input; choose another name for the output")
    if not os.access(path, os.W_OK):
        raise TruelapError(f"{path}: is read-only; choose another name for the output")


@contextmanager
def _explaining_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise TruelapError(f"{path}: cannot be written: {error.strerror or error}") from error
