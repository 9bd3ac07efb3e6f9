"""Seeded values for an input, which mean something to the model."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import onnx

from truelap.errors import TruelapError
from truelap.onnx.inputs.ports import Port

_SEQUENCE_ITEMS = 3
_TRIPS = 10
_WORDS_IN_A_TEXT = 8
_WORDS = ("the", "quick", "model", "runs", "over", "every", "small", "batch", "of", "text")
_MOST_ELEMENTS = 1 << 29
_BY_NAME = {
    "token_type|segment|segments": 0,
    "sr|sample_rate|sampling_rate": 16_000,
    "scale|scales|speed|temperature|penalty|top_p|sigma|guidance": 1,
}


class Style(StrEnum):
    """How to fill the inputs about which nothing is known, in the order of trying."""

    USUAL = "usual"
    POSITIVE = "positive"
    ZEROS = "zeros"


@dataclass(frozen=True)
class Feed:
    """An input's value, and a few words on what is in it."""

    port: Port
    value: Any
    how: str

    def described(self) -> dict[str, Any]:
        """As the report and the JSON give it."""
        value, how = self.value, self.how
        if isinstance(value, list) and self.port.keys is None:
            how = f"a sequence of {len(value)}, {how}"
            value = next(iter(value), None)
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"name": self.port.name, "dtype": self.port.type_name, "shape": shape, "values": how}


class Maker:
    """Makes each input from its own stream of random numbers, so that none depends on another."""

    def __init__(
        self, ports: Sequence[Port], sizes: Mapping[str, int], past: int, style: Style, seed: int
    ) -> None:
        self._ports, self._sizes, self._past = ports, sizes, past
        self._style, self._seed = style, seed

    def feed(self, port: Port) -> Feed:
        """A tensor, a sequence of them or a map, as the input's type has it."""
        random = np.random.default_rng([self._seed, zlib.crc32(port.name.encode())])
        if port.keys is not None:
            is_text = port.keys == onnx.TensorProto.STRING
            keys = port.uses.categories.get(None) or (_WORDS if is_text else range(len(_WORDS)))
            entries = {key: port.dtype.type(1 + random.random()) for key in keys}
            entries = {key: str(it) if port.is_text else it.item() for key, it in entries.items()}
            return Feed(port, [entries] if port.is_sequence else entries, f"a map of {len(keys)}")
        shape = self._shape(port)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise TruelapError(f"the input {port.name} would be {list(shape)}, which is too large")
        made = [
            self._tensor(port, shape, random)
            for _ in range(_SEQUENCE_ITEMS if port.is_sequence else 1)
        ]
        arrays = [np.array(np.broadcast_to(it, shape), port.dtype, order="C") for it, _ in made]
        return Feed(port, arrays if port.is_sequence else arrays[0], made[0][1])

    def _shape(self, port: Port) -> tuple[int, ...]:
        return tuple(dim if isinstance(dim, int) else self._sizes[dim] for dim in port.shape)

    def _tensor(self, port: Port, shape: tuple[int, ...], random: Any) -> tuple[Any, str]:
        if port.is_text:
            if self._style == Style.POSITIVE and not port.uses.categories:
                return random.integers(1, 10, shape).astype(str), "random digits"
            return _texts(port, shape, random)
        values, how = self._meant(port, shape) or self._numbers(port, shape, random)
        if port.uses.categories:
            values = np.array(np.broadcast_to(values, shape), port.dtype)
            _put_categories(values, port, random)
            how = "the graph's own categories"
        return values, how

    def _meant(self, port: Port, shape: tuple[int, ...]) -> tuple[Any, str] | None:
        """The values that an input's name or its use calls for."""
        is_integer, bound = port.dtype.kind in "iu", port.uses.bound
        if port.uses.is_trip_count:
            return _TRIPS, f"{_TRIPS} trips"
        if self._style == Style.ZEROS:
            return None
        if port.is_named("mask|masks"):
            # PyTorch's padding masks are true for what is to be ignored.
            return (0, "zeros") if port.is_named("padding_mask") else (1, "ones")
        if is_integer and shape and port.is_named("position|positions|pos"):
            positions = self._past + np.arange(shape[-1])
            return positions % (bound or 2**31), f"positions from {self._past}"
        if is_integer and port.is_named("len|lens|length|lengths|seqlen|seqlens") and not bound:
            length = self._past if port.is_named("past") else self._length(port)
            return length, f"the length {length}"
        if len(shape) < 3 and port.is_named("size|sizes|shape|height|width") and not bound:
            return self._size(port, shape)
        for words, value in _BY_NAME.items():
            if port.is_named(words):
                return value, f"all {value}"
        return None

    def _numbers(self, port: Port, shape: tuple[int, ...], random: Any) -> tuple[Any, str]:
        kind, bound = port.dtype.kind, port.uses.bound
        if self._style == Style.ZEROS:
            return 0, "zeros"
        if kind == "b":
            if math.prod(shape) == 1 or self._style == Style.POSITIVE:
                return True, "true"
            return random.random(shape) < 0.5, "random"
        if kind not in "iu" and not bound:
            if self._style == Style.POSITIVE:
                return 0.1 + 0.9 * random.random(shape, np.float32), "random from 0.1 to 1"
            return random.standard_normal(shape, np.float32), "random normal"
        if self._style == Style.POSITIVE:
            return (0, "zeros") if bound == 1 else (1, "ones")
        top = np.iinfo(port.dtype).max + 1 if kind in "iu" else 2**24
        low, high = (0, min(bound, top)) if bound else (0, top) if top <= 256 else (1, 10)
        return random.integers(low, high, shape), f"random from {low} to {high - 1:,}"

    def _length(self, port: Port) -> int:
        """The length of the sequence that a length input is about: the one named most like it."""
        others = [it for it in self._ports if it is not port and len(it.shape) > 1]
        others.sort(key=lambda it: not port.name.startswith(it.name))
        if not others:
            return _TRIPS
        free = [it for it in others[0].shape if isinstance(it, str) and it not in port.shape]
        free = [it for it in free if it != others[0].shape[0]] or free
        return self._sizes[free[0]] if free else self._shape(others[0])[1]

    def _size(self, port: Port, shape: tuple[int, ...]) -> tuple[Any, str]:
        """A whole shape is that of another input. Anything shorter is an image's sides."""
        others = [self._shape(it) for it in self._ports if it is not port]
        for other in others:
            if shape == (len(other),) and len(other) > 1 and port.is_named("sizes|shape"):
                return other, f"the shape {list(other)}"
        sides = (other[2] for other in others if len(other) == 4 and shape[-1:] <= (2,))
        side = next(sides, 8)
        return side, f"the size {side}"


def _texts(port: Port, shape: tuple[int, ...], random: Any) -> tuple[Any, str]:
    values = random.choice(np.array(_WORDS, object), math.prod(shape)).reshape(shape)
    _put_categories(values, port, random)
    return values, "the graph's own categories" if port.uses.categories else "random words"


def _put_categories(values: Any, port: Port, random: Any) -> None:
    for column, choices in sorted(port.uses.categories.items(), key=lambda it: it[0] is not None):
        whole = column is None or not values.ndim or column >= values.shape[-1]
        part = values if whole else values[..., column]
        picks = random.choice(np.array(choices, values.dtype), (part.size, _WORDS_IN_A_TEXT))
        chosen = [" ".join(row) for row in picks] if column in port.uses.sentences else picks[:, 0]
        part[...] = np.array(chosen, values.dtype).reshape(part.shape)
