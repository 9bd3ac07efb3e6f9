"""Finds a device that loses time between kernels that are already queued."""

from collections.abc import Iterator

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, material
from truelap.analysis.tables.budget import STEADY
from truelap.analysis.tables.setup import uses
from truelap.base.units import counted, duration


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if the gaps are large, and not just a starved device's launch latency."""
    parts = analysis[STEADY].parts
    gaps = parts["queued"]
    if gaps.ns > parts["host"].ns and (share := material(analysis, gaps.ns, 0.2)):
        is_fused = uses(analysis, "compiled") or uses(analysis, "jax")
        yield Finding(
            "kernel-gaps",
            f"The device spent {duration(gaps.ns)}, {share} of the time, in "
            f"{counted(len(gaps.start), 'gap')} between kernels that were already queued.",
            "Make the kernels fewer and larger, with a bigger batch"
            + ("." if is_fused else " or by fusing them (torch.compile)."),
            cost_ns=gaps.ns,
        )
