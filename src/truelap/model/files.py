"""Writing a file so that a failure loses nothing."""

import os
import secrets
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from truelap.errors import TruelapError


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or is also an input."""
    if path.is_dir():
        raise TruelapError(f"{path}: is a folder; give a file name")
    if not path.parent.is_dir():
        raise TruelapError(f"{path}: the folder {path.parent} does not exist; create it first")
    if not os.access(path.parent, os.W_OK):
        raise TruelapError(f"{path}: the folder {path.parent} is not writable")
    if path.exists() and any(each.exists() and path.samefile(each) for each in inputs):
        raise TruelapError(f"{path}: is also an input; choose another name for the output")


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Open a draft beside `path`, which takes its place only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".truelap-{secrets.token_hex(6)}.part")
    try:
        with draft.open("xb") as file:
            yield file
        draft.replace(target)
    except OSError as error:
        raise TruelapError(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        draft.unlink(missing_ok=True)
