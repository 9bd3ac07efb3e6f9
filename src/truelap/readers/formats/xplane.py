"""XLA's `.xplane.pb` format, read without JAX or a protobuf runtime.

The file is an `XSpace` message: planes (a host or a device) hold lines (a thread or a
stream), which hold events. Their arguments are called stats, and events and stats are named
through their plane's tables of types. Field numbers are those of OpenXLA's `xplane.proto`.
"""

from array import array
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import Any

import numpy as np

from truelap.base.intervals import NONE
from truelap.base.protobuf import MALFORMED, Message, decode
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.readers.chunks import InputFile
from truelap.readers.events import Events, gather
from truelap.readers.formats.chrome import jax
from truelap.readers.json.batch import ABSENT, Batch, Wanted, whole_number

NAME = ".xplane.pb"
SUFFIXES = (NAME,)

_SPACE_PLANE, _SPACE_ERROR, _SPACE_WARNING = 1, 2, 3
_PLANE_NAME, _PLANE_LINE, _PLANE_EVENT_TYPE, _PLANE_STAT_TYPE, _PLANE_STAT = 2, 3, 4, 5, 6
_LINE_ID, _LINE_NAME, _LINE_START_NS, _LINE_EVENT = 1, 2, 3, 4
_EVENT_TYPE, _EVENT_OFFSET_PS, _EVENT_LENGTH_PS, _EVENT_STAT = 1, 2, 3, 4
_TYPE_NAME, _TYPE_STAT = 2, 5
_STAT_TYPE, _STAT_REFERENCE = 1, 7
_MAP_KEY, _MAP_VALUE = 1, 2


def recognises(file: InputFile) -> bool:
    """Return whether the file starts with a plane, named as XLA names them."""
    names = (b"/host:", b"/device:", b"Task Environment")
    return file.head.startswith(b"\n") and any(name in file.head[:64] for name in names)


def read(file: InputFile) -> Recording:
    """Read the whole file. A plane becomes a process, and a line a thread."""
    try:
        space = decode(memoryview(b"".join(file.chunks())))
        events, notes = _events(space, jax.WANTED), _notes(space)
    except MALFORMED as error:
        raise TruelapError("is a damaged or cut-off .xplane.pb file; copy it again") from error
    return jax.translate(events).with_notes(*notes)


def json_copies(names: list[str]) -> set[str]:
    """Return the names under which JAX saves these files again as JSON, which is less complete."""
    hosts = [name.removesuffix(NAME) for name in names if name.endswith(NAME)]
    return {f"{stem}trace.json.gz" for host in hosts for stem in (f"{host}.", "perfetto_")}


def _notes(space: Message) -> list[Note]:
    """Return what the profiler said of itself: the only sign that it lost a GPU's work."""
    said = (_string([text]).strip() for text in (*space[_SPACE_ERROR], *space[_SPACE_WARNING]))
    return [
        Note("profiler-error", f"Work may be missing, because XLA's profiler reported: {text}")
        for text in dict.fromkeys(said)
    ]


def _events(space: Message, wanted: Wanted) -> Events:
    planes = [_Plane(plane) for plane in space[_SPACE_PLANE]]
    events = gather((batch for plane in planes for batch in plane.batches(wanted)), wanted)
    stats = {key: value for plane in planes for key, value in plane.own_stats.items()}
    header = {key: value for key, value in stats.items() if key.endswith("_version")}
    header["baseTimeNanoseconds"] = stats.get("profile_start_time", 0)
    return replace(events, header=header)


class _Plane:
    def __init__(self, data: memoryview) -> None:
        self._fields = decode(data)
        self._name = _string(self._fields[_PLANE_NAME])
        self._event_types = _types(self._fields[_PLANE_EVENT_TYPE])
        self._stat_names = {
            key: _string(stat[_TYPE_NAME])
            for key, stat in _types(self._fields[_PLANE_STAT_TYPE]).items()
        }
        self.own_stats = self._stats(self._fields[_PLANE_STAT])

    def batches(self, wanted: Wanted) -> Iterator[Batch]:
        shared = {key: self._stats(kind[_TYPE_STAT]) for key, kind in self._event_types.items()}
        for line in self._fields[_PLANE_LINE]:
            yield self._batch(decode(line), wanted, shared)

    def _batch(self, line: Message, wanted: Wanted, shared: dict[int, dict[str, Any]]) -> Batch:
        labels, texts = (defaultdict[Any, int](count().__next__) for _ in range(2))
        columns = {key: array("q") for key in ("label", "start", "end")}
        columns |= {key: array("q") for key in (*wanted.numbers, *wanted.texts)}
        origin = _number(line[_LINE_START_NS])
        for event in map(decode, line[_LINE_EVENT]):
            kind, offset = _number(event[_EVENT_TYPE]), _number(event[_EVENT_OFFSET_PS])
            columns["label"].append(labels[kind])
            columns["start"].append(origin + offset // 1000)
            columns["end"].append(origin + (offset + _number(event[_EVENT_LENGTH_PS])) // 1000)
            stats = shared[kind] | self._stats(event[_EVENT_STAT])
            for column, keys in wanted.numbers.items():
                found = [stats[key] for key in keys if key in stats]
                columns[column].append(whole_number(found[0]) if found else ABSENT)
            for column, keys in wanted.texts.items():
                found = [stats[key] for key in keys if key in stats]
                columns[column].append(texts[str(found[0])] if found else NONE)
        thread = (self._name, str(_number(line[_LINE_ID])))
        return Batch(
            labels=[("X", "", _string(self._event_types[key][_TYPE_NAME])) for key in labels],
            threads=[thread],
            texts=list(texts),
            columns={key: np.array(values, np.int64) for key, values in columns.items()}
            | {"thread": np.zeros(len(line[_LINE_EVENT]), np.int32)},
            names={(self._name, ""): self._name, thread: _string(line[_LINE_NAME])},
        )

    def _stats(self, stats: list[memoryview]) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for stat in map(decode, stats):
            name = self._stat_names.get(_number(stat.pop(_STAT_TYPE, [])), "")
            for number, (value, *_) in stat.items():
                if number == _STAT_REFERENCE:
                    found[name] = self._stat_names.get(value, "")
                else:
                    found[name] = value if isinstance(value, int) else _string([value])
        return found


def _types(entries: list[memoryview]) -> dict[int, Message]:
    pairs = map(decode, entries)
    return {_number(pair[_MAP_KEY]): decode(pair[_MAP_VALUE][0]) for pair in pairs}


def _number(values: list[Any]) -> int:
    return whole_number(values[0]) if values else 0


def _string(values: list[Any]) -> str:
    return str(values[0], "utf-8", "replace") if values else ""
