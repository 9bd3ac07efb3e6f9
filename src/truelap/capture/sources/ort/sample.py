"""Works out a session's fallbacks over the whole run, from a profile of only its first runs.

The profile is summed here, inside the program, where Polars must not be loaded.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from truelap.model.fallbacks import Calls
from truelap.model.onnx import sessions as onnx

_KERNEL_TIME = "_kernel_time"
_NS_PER_US = 1000

_Key = tuple[str, str, str | None]
"""A node's name, type and provider."""
_Call = tuple[_Key, int, int]
"""A node, and its start and own time."""


class Sample:
    """The runs in a profile, summed by node. A run that the profile's end cut is left out."""

    def __init__(self, profile: Path, skip: int = 0) -> None:
        """Read a profile, less `skip` runs that a parent made before it forked, and reports."""
        self._skip, self.runs = skip, 0
        self.warm_ns = 0
        """The time of the runs after the first, or of the first if it was the only one."""
        self._calls: Counter[_Key] = Counter()
        self._ns: Counter[_Key] = Counter()
        self._first_ns: Counter[_Key] = Counter()
        self._device_ns: Counter[str] = Counter()
        self._arguments: dict[_Key, dict[str, Any]] = {}
        self._read(profile)

    @property
    def has_device_events(self) -> bool:
        """Whether the times of nodes on a device are more than enqueue times."""
        return bool(self._device_ns)

    def nodes(self, *, warm: bool = False) -> list[onnx.Node]:
        """Return each node's totals. `warm` omits the first run's time, when kernels compile."""
        warm = warm and self.runs > 1
        times = self._ns - self._first_ns if warm else self._ns
        nodes = [self._node(key, times[key]) for key in self._calls]
        on_device: Counter[str] = Counter()
        for node in nodes:
            if node.provider != onnx.CPU:
                on_device[node.op] += node.calls
        share = 1 - 1 / self.runs if warm else 1
        # Rows are by type, so it does not matter which node of a type did the device's work.
        for place, node in enumerate(nodes):
            if node.provider != onnx.CPU and node.op in self._device_ns:
                ns = share * self._device_ns[node.op] * node.calls / on_device[node.op]
                nodes[place] = replace(node, ns=round(ns))
        return nodes

    def rows(self, model: str) -> list[dict[str, object]]:
        """Return the rows of the table `FIRST_RUNS`: each node's mean time in a warm run."""
        warm_runs = max(self.runs - 1, 1)
        return [
            {"model": model, "runs": self.runs, "name": node.name, "op": node.op}
            | {"provider": node.provider, "run_ns": node.ns // warm_runs}
            for node in self.nodes(warm=True)
        ]

    def _node(self, key: _Key, ns: int) -> onnx.Node:
        arguments = self._arguments[key]
        inputs = onnx.tensors(json.dumps(arguments.get("input_type_shape")))
        outputs = onnx.tensors(json.dumps(arguments.get("output_type_shape")))
        return onnx.Node(*key, self._calls[key], ns, inputs, outputs, int(arguments["output_size"]))

    def _read(self, profile: Path) -> None:
        running: dict[int, list[_Call]] = defaultdict(list)
        callers = set()
        for event in _events(profile):
            name, arguments = event["name"], event.get("args", {})
            if event["cat"] == "Node" and name.endswith(_KERNEL_TIME):
                key = (name.removesuffix(_KERNEL_TIME), arguments["op_name"], arguments["provider"])
                self._arguments[key] = arguments
                start, ns = event["ts"] * _NS_PER_US, event["dur"] * _NS_PER_US
                _add_call(running[event["tid"]], key, start, ns)
            elif name == "model_run":
                callers.add(event["tid"])
                self._end_run(running.pop(event["tid"], []), event["dur"] * _NS_PER_US)
            elif op := _device_op(event):
                self._device_ns[op] += event["dur"] * _NS_PER_US
        # The parallel executor runs nodes on threads of its own.
        for thread in running.keys() - callers:
            self._count(running[thread])

    def _end_run(self, calls: list[_Call], ns: int) -> None:
        if self._skip:
            self._skip -= 1
            return
        self._count(calls)
        self.runs += 1
        self.warm_ns = ns + (self.warm_ns if self.runs > 2 else 0)
        if self.runs == 1:
            self._first_ns = self._ns.copy()

    def _count(self, calls: list[_Call]) -> None:
        for key, _, own in calls:
            self._calls[key] += 1
            self._ns[key] += own


def _add_call(calls: list[_Call], key: _Key, start: int, ns: int) -> None:
    """Append a call, less its body's time. Events are written as they end, so that came first."""
    in_body = 0
    if key[1] in onnx.HAS_A_BODY:
        for _, began, own in reversed(calls):
            if began < start:
                break
            in_body += own
    calls.append((key, start, max(ns - in_body, 0)))


def _device_op(event: dict[str, Any]) -> str | None:
    """Return the type of node behind device work. WebGPU's is named `node&type&program`."""
    if event["cat"] == "Kernel":
        op: str | None = event.get("args", {}).get("op_name")
        return op
    parts = event["name"].split("&")
    return parts[-2] if event["cat"] == "Api" and len(parts) > 2 else None


def _events(profile: Path) -> Iterator[dict[str, Any]]:
    """Yield a profile's events, which the runtime writes one to a line."""
    with profile.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line.rstrip(",\n"), strict=False)


class Tally:
    """Counts and times every run, and divides an unprofiled one among nodes as in the sample."""

    def __init__(self, info: onnx.SessionInfo) -> None:
        self._info = info
        self.needs_sample = bool(onnx.accelerators(info.providers))
        self._runs = self._ns = self._later_runs = self._later_ns = 0
        self._sampled_runs = self._warm_ns = 0
        self._sampled: dict[Calls, tuple[int, int]] = {}
        self._warm: dict[Calls, tuple[int, int]] = {}
        self._handed_over: dict[Calls, tuple[int, int]] = {}

    @property
    def estimated_runs(self) -> int:
        """The runs whose nodes were not seen. One that ended as the profile did may be in it."""
        unseen = min(self._later_runs, max(self._runs - self._sampled_runs, 0))
        return unseen if self._sampled_runs else 0

    def add(self, ns: int, *, was_profiled: bool) -> None:
        """Count a run."""
        self._runs, self._ns = self._runs + 1, self._ns + ns
        if not was_profiled:
            self._later_runs, self._later_ns = self._later_runs + 1, self._later_ns + ns

    def set_sample(self, sample: Sample, reasons: dict[str, str]) -> None:
        """Store where the sample's nodes ran, and the reasons for those on the CPU."""
        info = replace(self._info, reasons=reasons)
        self._sampled, self._warm = (
            onnx.fallback_totals(sample.nodes(warm=warm), info) for warm in (False, True)
        )
        self._sampled_runs, self._warm_ns, self.needs_sample = sample.runs, sample.warm_ns, False

    def new_rows(self) -> list[dict[str, object]]:
        """Return the calls and time added since the last call, as rows of the fallback table."""
        rows = []
        for row, calls, ns in self._totals():
            before = self._handed_over.get(row, (0, 0))
            if before != (calls, ns):
                rows.append(replace(row, calls=calls - before[0], ns=ns - before[1]).row())
                self._handed_over[row] = (calls, ns)
        return rows

    def _totals(self) -> Iterator[tuple[Calls, int, int]]:
        info = self._info
        if info.unavailable and not onnx.accelerators(info.providers):
            # The failure itself was counted when the session was made. This is what it cost.
            yield onnx.unavailable(*next(iter(info.unavailable.items())), info.source), 0, self._ns
        for row, (calls, ns) in self._sampled.items():
            more_calls = round(calls * self.estimated_runs / max(self._sampled_runs, 1))
            more_ns = self._warm[row][1] * self._later_ns // max(self._warm_ns, 1)
            yield row, calls + more_calls, ns + more_ns
