"""One session's fallbacks over the whole run, of which the runtime profiles only the start."""

from collections.abc import Iterator
from dataclasses import replace

from truelap.capture.sources.ort.sample import Sample
from truelap.model.fallbacks import Calls
from truelap.model.onnx.fallbacks import judged
from truelap.model.onnx.sessions import Facts, accelerators, unavailable


class Tally:
    """Every run is counted and timed. One that was not profiled is divided as the others were."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        self.needs_sample = bool(accelerators(facts.providers))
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

    def learn(self, sample: Sample, reasons: dict[str, str]) -> None:
        """Take in where the nodes ran."""
        facts = replace(self._facts, reasons=reasons)
        self._sampled, self._warm = (
            judged(sample.nodes(warm=warm), facts) for warm in (False, True)
        )
        self._sampled_runs, self._warm_ns, self.needs_sample = sample.runs, sample.warm_ns, False

    def new_rows(self) -> list[dict[str, object]]:
        """What has been added since the last call."""
        rows = []
        for row, calls, ns in self._totals():
            before = self._handed_over.get(row, (0, 0))
            if before != (calls, ns):
                rows.append(replace(row, calls=calls - before[0], ns=ns - before[1]).row())
                self._handed_over[row] = (calls, ns)
        return rows

    def _totals(self) -> Iterator[tuple[Calls, int, int]]:
        facts = self._facts
        if facts.unavailable and not accelerators(facts.providers):
            # The failure itself was counted when the session was made. This is what it cost.
            yield unavailable(*next(iter(facts.unavailable.items())), facts.source), 0, self._ns
        for row, (calls, ns) in self._sampled.items():
            more_calls = round(calls * self.estimated_runs / max(self._sampled_runs, 1))
            more_ns = self._warm[row][1] * self._later_ns // max(self._warm_ns, 1)
            yield row, calls + more_calls, ns + more_ns
