"""Read the inputs that a user gives, and check them against those that the model declares."""

import os
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from truelap.errors import TruelapError, unreadable
from truelap.model.onnx.sessions import shape_text

if TYPE_CHECKING:
    from truelap.onnx.inputs.ports import Port


def read_inputs(inputs: Mapping[str, Any] | str | os.PathLike[str] | None) -> dict[str, Any]:
    """Return input values by name, from a mapping of arrays or paths, or from one `.npz` file."""
    if isinstance(inputs, str | os.PathLike):
        if not isinstance(arrays := _read_file(Path(inputs)), dict):
            raise TruelapError(f"{inputs}: holds one array and no name; give it as NAME={inputs}")
        return arrays
    if not isinstance(inputs, Mapping | None):
        raise TruelapError(f"inputs is a {type(inputs).__name__}; give a dict of arrays by name")
    return {name: _read_value(name, value) for name, value in (inputs or {}).items()}


def cast_to_port(value: Any, port: "Port") -> Any:
    """Return a user's value in the model's type, if the cast changes no more than precision."""
    if port.keys is not None or (value is None and port.is_optional):
        return value
    if port.is_sequence:
        items = value if isinstance(value, list | tuple) else [value]
        return [_cast_tensor(item, port) for item in items]
    return _cast_tensor(value, port)


def _read_value(name: str, value: Any) -> Any:
    if isinstance(value, os.PathLike) or (
        isinstance(value, str) and value.endswith((".npy", ".npz"))
    ):
        found = _read_file(Path(value))
        if not isinstance(found, dict):
            return found
        return found.get(name, next(iter(found.values())) if len(found) == 1 else [*found.values()])
    # A framework's tensor would bring its framework into the process that runs the model.
    return np.asarray(value) if hasattr(value, "__array__") else value


def _read_file(path: Path) -> Any:
    try:
        loaded = np.load(path.expanduser(), allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        with loaded:
            return dict(loaded)
    except OSError as error:
        raise unreadable(path, error) from error
    except (EOFError, ValueError, zipfile.BadZipFile) as error:
        raise TruelapError(
            f"{path}: is no .npy or .npz file of plain arrays; write it with numpy.save, "
            "and give strings the dtype str, not object"
        ) from error


def _cast_tensor(value: Any, port: "Port") -> Any:
    try:
        array = np.asarray(value)
        fits = (array.dtype.kind in "OSU") == port.is_text
        with np.errstate(all="ignore"):
            cast = (array.astype(str) if port.is_text else array).astype(port.dtype, order="C")
        fits = fits and (port.dtype.kind not in "biu" or np.array_equal(cast, array))
    except (TypeError, ValueError) as error:
        raise TruelapError(
            f"the input {port.name} is no array of {port.type_name}: {error}"
        ) from None
    if not fits:
        raise TruelapError(
            f"the input {port.name} was given as {array.dtype}, but the model takes "
            f"{port.type_name}; convert it first"
        )
    if (dims := port.dims) is not None and (
        len(dims) != array.ndim
        or any(isinstance(dim, int) and dim != array.shape[axis] for axis, dim in enumerate(dims))
    ):
        raise TruelapError(
            f"the input {port.name} was given as {shape_text(port.type_name, array.shape)}, "
            f"but the model takes {shape_text(port.type_name, dims)}"
        )
    return cast
