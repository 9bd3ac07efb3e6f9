"""The `.truelap` format, in which truelap saves a recording. `model.stored.archive` defines it."""

from truelap.model.recording import Recording
from truelap.model.stored.archive import is_archive, read_archive, unpack
from truelap.readers.chunks import InputFile

NAME = ".truelap"
SUFFIXES = (NAME,)


def recognises(file: InputFile) -> bool:
    """Return whether the file is named or built like a `.truelap` file."""
    return is_archive(file.path)


def read(file: InputFile) -> Recording:
    """Return the recording that was saved."""
    return unpack(read_archive(file.path))
