"""Nodes left on the CPU while another provider was asked for, and the copies that they cause.

Live capture and the reader both judge by these rules.
"""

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

_BOOKKEEPING = "shape bookkeeping, which ONNX Runtime keeps on the CPU on purpose"
_READS_A_SHAPE = {"Shape", "Size"}
_WORKS_ON_SHAPES = {
    *("Cast", "Concat", "ConstantOfShape", "Expand", "Gather", "Identity", "Range", "Reshape"),
    *("Slice", "Split", "Squeeze", "Unsqueeze", "ReduceProd", "Equal", "Greater", "Less", "Not"),
    *("Where", "Add", "Sub", "Mul", "Div", "Mod", "Min", "Max", "Neg", "Sqrt", "Floor", "Ceil"),
}
_LONGEST_SHAPE = 8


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
    """Each row's calls and time, from nodes in their order of running. The CPU alone has none."""
    seen = dict.fromkeys(node.provider for node in nodes if node.provider)
    if not (asked := accelerators(facts.providers or seen)):
        return {}
    like = Calls(
        system=SYSTEM,
        name="",
        outcome=Outcome.ACCELERATED,
        fast="/".join(map(short_provider, asked)),
        slow="CPU",
    )
    verdicts = [_verdict(node, like, facts) for node in nodes]
    calls: Counter[Calls] = Counter()
    times: Counter[Calls] = Counter()
    for place, (node, verdict) in enumerate(zip(nodes, verdicts, strict=True)):
        if node.op not in COPIES:
            calls[verdict] += node.calls
            times[verdict] += node.ns
        elif cause := _cause_of_copy(place, nodes, verdicts):
            if cause.outcome == Outcome.FALLBACK:
                cause = replace(cause, outcome=Outcome.COPY, reason=f"{node.op} nodes")
                calls[cause] += node.calls
            times[cause] += node.ns
    return {row: (calls[row], ns) for row, ns in times.items()}


def _verdict(node: Node, like: Calls, facts: Facts) -> Calls:
    if node.provider != CPU:
        return replace(like, name=node.op)
    names = (node.name, node.name.rpartition("/")[2])
    keys = [*(f"node {name}" for name in names), f"op {node.op}"]
    said = next((facts.reasons[key] for key in keys if key in facts.reasons), None)
    if DEEMED_FASTER in (said or "") or _is_bookkeeping(node):
        outcome, reason = Outcome.ON_PURPOSE, _BOOKKEEPING
    else:
        why = "gave no reason" if facts.providers else "leaves the reason out of its profiles"
        unexplained = f"{like.fast} did not take this node; the runtime {why}"
        outcome, reason = Outcome.FALLBACK, said or unexplained
    return replace(like, name=node.op, outcome=outcome, reason=reason, source=facts.source)


def _is_bookkeeping(node: Node) -> bool:
    """Whether a node only works out sizes: a few integers, or a single number."""
    if node.op not in _WORKS_ON_SHAPES:
        return node.op in _READS_A_SHAPE
    if not node.outputs:
        # Old versions record no shapes.
        return node.output_bytes is not None and 0 < node.output_bytes <= 8 * _LONGEST_SHAPE
    return all(
        len(shape) <= 1
        and math.prod(shape) <= (_LONGEST_SHAPE if dtype.startswith(("int", "bool")) else 1)
        for dtype, shape in (*node.inputs, *node.outputs)
    )


def _cause_of_copy(place: int, nodes: Sequence[Node], verdicts: Sequence[Calls]) -> Calls | None:
    """The nearest CPU node that takes or gave what was copied. Profiles hold no edges."""
    copy, to_host = nodes[place], nodes[place].op == "MemcpyToHost"
    side = range(place + 1, len(nodes)) if to_host else range(place - 1, -1, -1)
    on_cpu = [it for it in side if nodes[it].provider == CPU]
    for other in on_cpu:
        ends = nodes[other].inputs if to_host else nodes[other].outputs
        if any(tensor in ends for tensor in copy.outputs):
            return verdicts[other]
    fallen = (verdicts[it] for it in on_cpu if verdicts[it].outcome == Outcome.FALLBACK)
    return next(fallen, None)
