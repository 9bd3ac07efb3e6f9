"""One file a source, and one line here."""

from truelap.capture.source import Source
from truelap.capture.sources.jax import JaxSource
from truelap.capture.sources.lines import LinesSource
from truelap.capture.sources.torch import TorchSource

SOURCES: tuple[type[Source], ...] = (
    TorchSource,
    JaxSource,
    LinesSource,
)
