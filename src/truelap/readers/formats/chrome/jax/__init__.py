"""JAX's traces, as JSON or `.xplane.pb`.

XLA records its own internals beside the program's calls, and ties no work to its launch.
`host` picks out the calls, `work` the device work, and `links` matches the two.
"""

import re

import polars as pl

from truelap.model.notes import Note
from truelap.model.recording import Recording
from truelap.readers.assemble import assemble
from truelap.readers.events import Events
from truelap.readers.formats.chrome.jax.host import host_spans
from truelap.readers.formats.chrome.jax.links import linked
from truelap.readers.formats.chrome.jax.work import device_names, work_spans
from truelap.readers.json.batch import Wanted

WANTED = Wanted(
    numbers={
        "correlation": ["correlation_id"],
        "run": ["run_id"],
        "ordinal": ["device_ordinal"],
        "step": ["step_num"],
    },
    texts={"module": ["hlo_module"]},
)

_SIGNATURE = re.compile(rb'/host:CPU|/device:[GT]PU:|PjitFunction\(|"hlo_module"')
_JSON_CAP = 1_000_000
_CAPPED = Note(
    "capped",
    "JAX stops writing JSON at a million events, and this trace is that long. "
    "The .xplane.pb file beside it has them all.",
)


def recognises(head: bytes) -> bool:
    """By XLA's names for its processes and calls."""
    return _SIGNATURE.search(head) is not None


def translate(events: Events) -> Recording:
    """Jitted functions, read-backs and compilation are the operators."""
    host, work = linked(host_spans(events), work_spans(events))
    spans = pl.concat([host, work], how="diagonal_relaxed")
    capped = _JSON_CAP - 1 <= len(events) <= _JSON_CAP
    recording = assemble(events, spans, device_names(events, work))
    return recording.with_notes(_CAPPED) if capped else recording
