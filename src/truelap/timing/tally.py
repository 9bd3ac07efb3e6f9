"""Any number of timings, in bounded memory."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

Path = tuple[str, ...]
"""A lap's name, after those of the laps around it."""

_DISTINCT = 1024
_BITS = 7
_SHORT_NS = 20_000
_STRIDE = 61
"""A prime, so that it falls in step with few programs' periods."""


class Reading(NamedTuple):
    """One call. Only timestamps give a `device_ns`."""

    time_ns: int
    host_ns: int
    waited_ns: int = 0
    device_ns: int | None = None
    peak_bytes: int | None = None


class Tally:
    """Counts and totals are exact. Quantiles are too, and within 1% after a thousand calls."""

    def __init__(self) -> None:
        self.calls = self.time_ns = self.host_ns = self.waited_ns = 0
        self.first_ns: int | None = None
        self.device_ns: int | None = None
        self.peak_bytes: int | None = None
        self._times: Counter[int] = Counter()
        self._room = _DISTINCT

    def add(self, reading: Reading) -> None:
        """Count one call."""
        self._add_totals(1, reading.time_ns, *reading)
        self._times[reading.time_ns] += 1
        self._keep_small()

    def add_seconds(self, times: list[float]) -> None:
        """Count calls that involved no device."""
        if not times:
            return
        calls, total = len(times), round(sum(times) * 1e9)
        # Ranking each of very many, very short calls would add a tenth to their cost.
        is_flood = self.calls > _DISTINCT and calls > _DISTINCT and total < calls * _SHORT_NS
        stride = _STRIDE if is_flood else 1
        self._add_totals(calls, round(times[0] * 1e9), total, total, 0, None, None)
        sampled = calls - calls % stride
        for seconds in times[:sampled:stride]:
            self._times[round(seconds * 1e9)] += stride
        self._times.update(round(seconds * 1e9) for seconds in times[sampled:])
        self._keep_small()

    def add_row(self, row: Mapping[str, Any]) -> None:
        """Count all the calls of another tally, given as its `row`."""
        self._add_totals(row["calls"], row["first_ns"], *(row[key] for key in Reading._fields))
        self._times.update(dict(zip(row["times"], row["counts"], strict=True)))
        self._keep_small()

    def row(self) -> dict[str, Any]:
        """Everything, as plain data."""
        totals = {key: getattr(self, key) for key in ("calls", "first_ns", *Reading._fields)}
        return totals | {"times": list(self._times), "counts": list(self._times.values())}

    def ranked(self, *ranks: int) -> list[int]:
        """The times at some places in their sorted order, which starts at 0."""
        found: dict[int, int] = {}
        passed = 0
        for time, count in sorted(self._times.items()):
            found |= {rank: time for rank in ranks if passed <= rank < passed + count}
            passed += count
        return [found[rank] for rank in ranks]

    def _add_totals(
        self,
        calls: int,
        first_ns: int,
        time_ns: int,
        host_ns: int,
        waited_ns: int,
        device_ns: int | None,
        peak_bytes: int | None,
    ) -> None:
        if self.first_ns is None:
            self.first_ns = first_ns
        self.calls += calls
        self.time_ns += time_ns
        self.host_ns += host_ns
        self.waited_ns += waited_ns
        if device_ns is not None:
            self.device_ns = (self.device_ns or 0) + device_ns
        if peak_bytes is not None:
            self.peak_bytes = max(self.peak_bytes or 0, peak_bytes)

    def _keep_small(self) -> None:
        if len(self._times) > self._room:
            self._times = _rounded(self._times.items())
            self._room = len(self._times) + _DISTINCT


def _rounded(counts: Iterable[tuple[int, int]]) -> Counter[int]:
    """Move each time to the middle of the range that shares its leading bits."""
    rounded: Counter[int] = Counter()
    for time, count in counts:
        shift = max(time.bit_length() - _BITS, 0)
        rounded[(time >> shift << shift) + (1 << shift >> 1)] += count
    return rounded
