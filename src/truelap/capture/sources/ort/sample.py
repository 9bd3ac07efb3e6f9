"""A finished profile, summed by node inside the program, which has no Polars to do it with."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from truelap.model.onnx.fallbacks import Node
from truelap.model.onnx.sessions import CPU, HAS_A_BODY, tensors

_KERNEL_TIME = "_kernel_time"
_NS = 1000

_Key = tuple[str, str, str | None]
"""A node's name, type and provider."""
_Call = tuple[_Key, int, int]
"""A node, and its start and own time."""


class Sample:
    """The runs in a profile. A run that was still going on when it ended is left out."""

    def __init__(self, profile: Path, skip: int = 0) -> None:
        self._skip = skip
        """Runs that a parent process made before it forked, and reports itself."""
        self.runs = 0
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

    def nodes(self, *, warm: bool = False) -> list[Node]:
        """`warm` leaves out the first run's time, in which a device compiles its kernels."""
        warm = warm and self.runs > 1
        times = self._ns - self._first_ns if warm else self._ns
        nodes = [self._node(key, times[key]) for key in self._calls]
        on_device: Counter[str] = Counter()
        for node in nodes:
            on_device[node.op] += node.calls * (node.provider != CPU)
        part = 1 - warm / max(self.runs, 1)
        # Rows are by type, so it does not matter which node of a type did the device's work.
        return [
            replace(it, ns=round(part * self._device_ns[it.op] * it.calls / on_device[it.op]))
            if it.provider != CPU and it.op in self._device_ns
            else it
            for it in nodes
        ]

    def rows(self, model: str) -> list[dict[str, object]]:
        """For the table `FIRST_RUNS`: each node's mean time in a warm run."""
        warm_runs = max(self.runs - 1, 1)
        return [
            {"model": model, "runs": self.runs, "name": it.name, "op": it.op}
            | {"provider": it.provider, "run_ns": it.ns // warm_runs}
            for it in self.nodes(warm=True)
        ]

    def _node(self, key: _Key, ns: int) -> Node:
        arguments = self._arguments[key]
        inputs, outputs = (
            tensors(json.dumps(arguments.get(f"{end}_type_shape"))) for end in ("input", "output")
        )
        return Node(*key, self._calls[key], ns, inputs, outputs, int(arguments["output_size"]))

    def _read(self, profile: Path) -> None:
        running: dict[int, list[_Call]] = defaultdict(list)
        callers = set()
        for event in _events(profile):
            name, arguments = event["name"], event.get("args", {})
            if event["cat"] == "Node" and name.endswith(_KERNEL_TIME):
                key = (name.removesuffix(_KERNEL_TIME), arguments["op_name"], arguments["provider"])
                self._arguments[key] = arguments
                _add_call(running[event["tid"]], key, event["ts"] * _NS, event["dur"] * _NS)
            elif name == "model_run":
                callers.add(event["tid"])
                self._end_run(running.pop(event["tid"], []), event["dur"] * _NS)
            elif op := _device_op(event):
                self._device_ns[op] += event["dur"] * _NS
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
    """An event is written as it ends, so a body's nodes come just before their Loop."""
    in_body = 0
    if key[1] in HAS_A_BODY:
        for _, began, own in reversed(calls):
            if began < start:
                break
            in_body += own
    calls.append((key, start, max(ns - in_body, 0)))


def _device_op(event: dict[str, Any]) -> str | None:
    """The type of node behind a piece of device work. WebGPU's is named `node&type&program`."""
    if event["cat"] == "Kernel":
        op: str | None = event.get("args", {}).get("op_name")
        return op
    parts = event["name"].split("&")
    return parts[-2] if event["cat"] == "Api" and len(parts) > 2 else None


def _events(profile: Path) -> Iterator[dict[str, Any]]:
    """The runtime writes one event a line."""
    with profile.open(encoding="utf-8", errors="replace") as lines:
        for line in lines:
            with suppress(ValueError):
                yield json.loads(line.rstrip(",\n"), strict=False)
