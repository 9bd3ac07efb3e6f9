"""Any other Chrome trace: every event is an operator on the host."""

from truelap.model.recording import Recording
from truelap.readers.assemble import assemble, operator_or_scope, span_table
from truelap.readers.events import Events
from truelap.readers.json.batch import Wanted

WANTED = Wanted()


def recognises(head: bytes) -> bool:
    """Anything that no other dialect has claimed."""
    return True


def translate(events: Events) -> Recording:
    """Take each event as it comes."""
    kind = events.by_label(lambda _, name: operator_or_scope(name))
    return assemble(events, span_table(events, kind))
