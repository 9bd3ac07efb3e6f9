"""Finding inputs on which a model runs."""

import math
import re
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from truelap.base.units import counted
from truelap.errors import TruelapError
from truelap.model.notes import Note
from truelap.model.onnx.sessions import shape_text
from truelap.onnx.inputs.graph import Graph
from truelap.onnx.inputs.ports import ports_of
from truelap.onnx.inputs.sizes import Guess, Sizes
from truelap.onnx.inputs.user_inputs import fitted
from truelap.onnx.inputs.values import Feed, Maker, Style
from truelap.onnx.job import DEFAULT_BATCH, Job
from truelap.onnx.runner import Runner
from truelap.onnx.runtime import plain

_PATIENCE_S = 20
_GUESSES_IN_EVERY_STYLE = 8
_MOST_FLAWED = 3
_MOST_GUESSED_ELEMENTS = 1 << 25
_LONGEST_LOOP_S = 60
_LISTED = 6
_FAILED_NODE = re.compile(
    r"Non-zero status code returned while running (\S+) node\. Name:'(.*?)' Status Message: "
)


@dataclass(frozen=True)
class Choice:
    """Enough to make the same inputs again."""

    batch: int
    guess: Guess
    style: Style


class Inputs:
    """The inputs of one model: those that the user gave, and the making of the rest."""

    def __init__(self, job: Job, graph: Graph) -> None:
        self._job, self._ports = job, ports_of(graph)
        by_name = {port.name: port for port in self._ports}
        if unknown := [name for name in job.inputs if name not in by_name]:
            names = ", ".join(islice(by_name, 2 * _LISTED)) or "none"
            raise TruelapError(f"has no input {unknown[0]!r}; its inputs are {names}")
        self._given = {name: fitted(value, by_name[name]) for name, value in job.inputs.items()}
        self.sizes = Sizes(self._ports, job.dims, self._given)
        is_steered = job.inputs or job.dims or job.batches
        self.may_never_end = not is_steered and any(it.op_type == "Loop" for it in graph.nodes)

    def dims(self, choice: Choice) -> dict[str, int]:
        """Every symbol's size."""
        return self.sizes.values(choice.batch, choice.guess)

    def feeds(self, choice: Choice) -> list[Feed]:
        """Every input's value."""
        dims = self.dims(choice)
        shapes = {name: it.shape for name, it in self._given.items() if hasattr(it, "shape")}
        ports = [replace(port, shape=shapes.get(port.name, port.shape)) for port in self._ports]
        maker = Maker(ports, dims, self.sizes.past(dims), choice.style, self._job.seed)
        return [
            Feed(port, self._given[port.name], "given")
            if port.name in self._given
            else maker.feed(port)
            for port in ports
        ]

    def is_modest(self, choice: Choice) -> bool:
        """Whether a guess is small enough to try without running out of memory."""
        usual = Choice(choice.batch, Guess(), Style.USUAL)
        return self._elements(choice) <= max(_MOST_GUESSED_ELEMENTS, self._elements(usual))

    def _elements(self, choice: Choice) -> int:
        dims: dict[Any, int] = self.dims(choice)
        return sum(math.prod(int(dims.get(it, it)) for it in port.shape) for port in self._ports)

    def choices(self) -> Iterator[Choice]:
        """The plausible choices, most plausible first."""
        batches = list(self._job.batches[:1] or (DEFAULT_BATCH, 1))
        if len(self._given) == len(self._ports):
            yield Choice(batches[0], Guess(), Style.USUAL)
            return
        batches = batches if self.sizes.has_free_batch else batches[:1]
        for place, guess in enumerate(self.sizes.guesses()):
            for batch in batches:
                yield Choice(batch, guess, Style.USUAL)
                if place < _GUESSES_IN_EVERY_STYLE:
                    yield Choice(batch, guess, Style.POSITIVE)
            if place == _GUESSES_IN_EVERY_STYLE:
                yield Choice(batches[0], Guess(), Style.ZEROS)
        yield Choice(batches[0], Guess(), Style.ZEROS)


@dataclass(frozen=True)
class Found:
    """A choice that ran. `first_run_ns` is None if the session had been run before it."""

    choice: Choice
    first_run_ns: int | None
    notes: list[Note]


def search(session: Any, inputs: Inputs, announce: Callable[[str], None]) -> Found:
    """The first choice whose outputs are sound, or else the first that ran at all."""
    failures: list[tuple[str, str]] = []
    ran: list[tuple[Choice, int, dict[str, str]]] = []
    deadline = time.monotonic() + _PATIENCE_S
    for tried, choice in enumerate(inputs.choices()):
        if tried > _MOST_FLAWED and (ran or time.monotonic() > deadline):
            break
        if not inputs.is_modest(choice):
            continue
        try:
            feeds = inputs.feeds(choice)
        except TruelapError:
            if not tried:
                raise
            continue
        announce(f"running it on {summary(feeds)}")
        try:
            runner = Runner(session, feeds)
            ns = runner.run_within(_LONGEST_LOOP_S) if inputs.may_never_end else runner.run()
        except TimeoutError:
            cause = f"a run had not ended after {_LONGEST_LOOP_S} s, and its Loop may never end"
            raise TruelapError(_complaint([(cause, summary(feeds))], inputs)) from None
        except Exception as error:
            failures.append((failure(error), summary(feeds)))
            continue
        # A smaller batch is no cure for NaN, and would be a surprise.
        if not ran or choice.batch == ran[0][0].batch:
            ran.append((choice, ns, runner.flaws()))
        if not ran[-1][2]:
            break
    if not ran:
        raise TruelapError(_complaint(failures, inputs))
    choice, ns, flaws = ran[0] if ran[-1][2] else ran[-1]
    notes = [_flaw_note(flaws)] if flaws else []
    if choice != ran[0][0]:
        name, flaw = next(iter(ran[0][2].items()))
        notes.append(Note("guess", f"On the first inputs that ran, {name!r} {flaw}; chose others."))
    elif failures and choice != next(inputs.choices()):
        cause, inputs_tried = failures[0]
        notes.append(Note("guess", f"Chose other inputs, because on {inputs_tried}, {cause}."))
    return Found(choice, ns if choice == next(inputs.choices()) else None, notes)


def failure(error: Exception) -> str:
    """What went wrong in a run, with the innermost node that failed."""
    text = plain(error).rstrip(". ")
    if not (nodes := list(_FAILED_NODE.finditer(text))):
        return f"the run failed: {text}"
    op, name = nodes[-1].groups()
    node = f"node {name} ({op})" if name else f"an unnamed {op} node"
    return f"{node} failed: {text[nodes[-1].end() :]}"


def summary(feeds: Sequence[Feed]) -> str:
    """Some inputs in a line."""
    described = [feed.described() for feed in feeds[:_LISTED]]
    parts = [
        f"{it['name']}={shape_text(it['dtype'], it['shape'] or ())} ({it['values']})"
        for it in described
    ]
    more = [counted(len(feeds) - _LISTED, "more input")] * (len(feeds) > _LISTED)
    return ", ".join([*parts, *more]) or "no inputs"


def _flaw_note(flaws: dict[str, str]) -> Note:
    what = ", ".join(f"{name!r} {flaw}" for name, flaw in islice(flaws.items(), _LISTED))
    return Note(
        "suspect-output",
        f"Warning: the output {what}, so these inputs may not take the path that real ones do. "
        "Give real ones with --input.",
    )


def _complaint(failures: Sequence[tuple[str, str]], inputs: Inputs) -> str:
    cause, tried = failures[0]
    others = f", and {counted(len(failures) - 1, 'other choice')}" if len(failures) > 1 else ""
    flags = ["give real values with --input NAME=FILE.npy"]
    if inputs.sizes.settable:
        names = ", ".join(inputs.sizes.settable[:_LISTED])
        flags.append(f"set sizes with --batch N or --dim NAME=N ({names})")
    return f"{cause}. Tried {tried}{others}. To change them, {', or '.join(flags)}"
