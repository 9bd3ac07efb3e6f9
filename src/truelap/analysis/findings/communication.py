"""Finds collectives that no compute hides."""

from collections.abc import Iterator

from truelap.analysis.core.analysis import Analysis
from truelap.analysis.findings.finding import Finding, matters
from truelap.analysis.ranks.communication import COMMUNICATION_SUMMARY
from truelap.analysis.replay.change import Change
from truelap.analysis.tables.budget import SHARES, STEADY_TIMES, known_ns
from truelap.base.units import duration, share

_OVERLAP = (
    "Overlap collectives with compute, send less (bfloat16, gradient accumulation), or check "
    "the interconnect."
)
_SEE_ALL_RANKS = "But first rule out a late rank, with every rank's trace."
EVEN_OUT = "Even out the ranks' work and input, or look at the late rank's machine."


def find(analysis: Analysis) -> Iterator[Finding]:
    """Yield a finding if exposed communication is a real part of the budget, on the mean rank."""
    ns, known = analysis[SHARES]["communication"], known_ns(analysis)
    if not matters(ns, known, 0.1) or (table := analysis[COMMUNICATION_SUMMARY]).is_empty():
        return
    ns_a_rank, total = ns // analysis[STEADY_TIMES].height, int(table["time_ns"].sum())
    lead = table.row(0, named=True)
    evidence = (
        f"Communication that no compute hides took {duration(ns_a_rank)}"
        f"{' a rank' if analysis.several_ranks else ''}, {share(ns, known)} of the time, led by "
        f"{lead['name']}."
    )
    if waiting := int(table["peer_wait_ns"].sum()):
        evidence += (
            f" Collectives spent {share(waiting, total)} of their time waiting for the last rank "
            f"to arrive, and {share(total - waiting, total)} moving data."
        )
    elif not analysis.several_ranks:
        evidence += " One rank's trace cannot tell how much of that was waiting for other ranks."
    if 2 * waiting > total:
        yield Finding("communication", evidence, EVEN_OUT, ns_a_rank)
    else:
        advice = _OVERLAP if analysis.several_ranks else f"{_OVERLAP} {_SEE_ALL_RANKS}"
        finding = Finding("communication", evidence, advice, ns_a_rank)
        yield finding.with_gain(analysis, Change(remove=("communication",)))
