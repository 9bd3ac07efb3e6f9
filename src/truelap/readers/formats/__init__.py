"""The formats that truelap reads, one module each, and what such a module defines.

Register a file format in `readers.trace.FILE_FORMATS`, and a folder format in
`readers.many.FOLDER_FORMATS`. The lists are apart because a folder's reader reads files.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from truelap.model.recording import Recording
from truelap.readers.chunks import InputFile, Progress


@dataclass(frozen=True, eq=False)
class Piece:
    """A part of the input that is read on its own, maybe in another process: a file, or a rank."""

    path: Path
    rank: int | None
    """Its rank, if that is known without reading it. The recording's tracks may lack one too."""
    size: int
    """Its bytes on disk."""
    read: Callable[[Progress], Recording]


class FileFormat(Protocol):
    """A module that reads one kind of file. Messages call it `NAME`."""

    NAME: str

    @property
    def SUFFIXES(self) -> tuple[str, ...]:  # noqa: N802
        """The endings of the file names that are looked for in a folder."""

    def recognises(self, file: InputFile) -> bool:
        """Return whether the file is in this format, usually from `file.head`."""

    def read(self, file: InputFile) -> Recording:
        """Read the file. The caller puts its path in front of any `TruelapError`."""


class FolderFormat(Protocol):
    """A module that reads a folder whose files only make sense together."""

    def recognises_folder(self, folder: Path) -> bool:
        """Return whether the folder is in this format. Its files are then not read one by one."""

    def pieces(self, folder: Path) -> list[Piece]:
        """Return the folder's pieces, without reading them."""
