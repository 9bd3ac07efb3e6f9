"""The rules that tell which ONNX nodes fell back to the CPU, for live capture and the reader."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from truelap.model.fallbacks import Calls, Outcome
from truelap.model.onnx.sessions import (
    COPIES,
    CPU,
    DEEMED_FASTER,
    SYSTEM,
    Facts,
    Tensor,
    accelerators,
    short_provider,
)

_SHAPE_REASON = "shape bookkeeping, which ONNX Runtime keeps on the CPU on purpose"
_READS_A_SHAPE = {"Shape", "Size"}
_WORKS_ON_SHAPES = {
    *("Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Identity", "Range", "Reshape"),
    *("Slice", "Split", "Squeeze", "Unsqueeze", "ReduceProd", "Equal", "Greater", "Less", "Not"),
    *("Where", "Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Sqrt", "Floor", "Ceil"),
}
_MAX_DIMENSIONS = 8


@dataclass(frozen=True)
class Node:
    """All the calls of one node. `ns` is its device's time, where that is known."""

    name: str
    op: str
    provider: str | None
    calls: int
    ns: int
    inputs: list[Tensor]
    outputs: list[Tensor]
    output_bytes: int | None


def judged(nodes: Sequence[Node], facts: Facts) -> dict[Calls, tuple[int, int]]:
    """Return each fallback row's calls and time, from nodes in the order in which they ran.

    A copy is charged to the CPU node that caused it. A session with no accelerator has no rows.
    """
    seen = dict.fromkeys(node.provider for node in nodes if node.provider)
    if not (asked := accelerators(facts.providers or seen)):
        return {}
    template = Calls(
        system=SYSTEM,
        name="",
        outcome=Outcome.ACCELERATED,
        fast="/".join(map(short_provider, asked)),
        slow="CPU",
    )
    rows = [_row_of(node, template, facts) for node in nodes]
    calls: Counter[Calls] = Counter()
    times: Counter[Calls] = Counter()
    for place, (node, row) in enumerate(zip(nodes, rows, strict=True)):
        if node.op not in COPIES:
            calls[row] += node.calls
            times[row] += node.ns
        elif cause := _cause_of_copy(place, nodes, rows):
            if cause.outcome == Outcome.FALLBACK:
                cause = replace(cause, outcome=Outcome.COPY, reason=f"{node.op} nodes")
                calls[cause] += node.calls
            times[cause] += node.ns
    return {row: (calls[row], ns) for row, ns in times.items()}


def _row_of(node: Node, template: Calls, facts: Facts) -> Calls:
    if node.provider != CPU:
        return replace(template, name=node.op)
    names = (node.name, node.name.rpartition("/")[2])
    keys = [*(f"node {name}" for name in names), f"op {node.op}"]
    given_reason = next((facts.reasons[key] for key in keys if key in facts.reasons), None)
    if DEEMED_FASTER in (given_reason or "") or _only_computes_shapes(node):
        outcome, reason = Outcome.ON_PURPOSE, _SHAPE_REASON
    else:
        why = "gave no reason" if facts.providers else "leaves the reason out of its profiles"
        unexplained = f"{template.fast} did not take this node; the runtime {why}"
        outcome, reason = Outcome.FALLBACK, given_reason or unexplained
    return replace(template, name=node.op, outcome=outcome, reason=reason, source=facts.source)


def _only_computes_shapes(node: Node) -> bool:
    """Return whether a node only works out sizes: a few integers, or a single number."""
    if node.op not in _WORKS_ON_SHAPES:
        return node.op in _READS_A_SHAPE
    if not node.outputs:
        # Old versions record no shapes.
        return node.output_bytes is not None and 0 < node.output_bytes <= 8 * _MAX_DIMENSIONS
    return all(
        len(shape) <= 1
        and math.prod(shape) <= (_MAX_DIMENSIONS if dtype.startswith(("int", "bool")) else 1)
        for dtype, shape in (*node.inputs, *node.outputs)
    )


def _cause_of_copy(place: int, nodes: Sequence[Node], rows: Sequence[Calls]) -> Calls | None:
    """Return the row of the nearest CPU node with the copied tensor. Profiles hold no edges."""
    copy, to_host = nodes[place], nodes[place].op == "MemcpyToHost"
    side = range(place + 1, len(nodes)) if to_host else range(place - 1, -1, -1)
    on_cpu = [index for index in side if nodes[index].provider == CPU]
    for other in on_cpu:
        ends = nodes[other].inputs if to_host else nodes[other].outputs
        if any(tensor in ends for tensor in copy.outputs):
            return rows[other]
    fallen = (rows[index] for index in on_cpu if rows[index].outcome == Outcome.FALLBACK)
    return next(fallen, None)
