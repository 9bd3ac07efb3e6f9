"""The sources that a session can attach. A new one needs only an entry in `SOURCES`."""

from truelap.capture.source import Source
from truelap.capture.sources.fallbacks.cuml_accel import CumlSource
from truelap.capture.sources.fallbacks.reported import ReportedSource
from truelap.capture.sources.fallbacks.sklearnex import SklearnexSource
from truelap.capture.sources.fallbacks.torch_compile import TorchCompileSource
from truelap.capture.sources.jax import JaxSource
from truelap.capture.sources.laps import LapSource, WorkerSource
from truelap.capture.sources.lines import LinesSource
from truelap.capture.sources.ort import OrtSource
from truelap.capture.sources.torch import TorchSource
from truelap.capture.sources.training import TrainingSource

SOURCES: tuple[type[Source], ...] = (
    TorchSource,
    TrainingSource,
    JaxSource,
    LapSource,
    OrtSource,
    TorchCompileSource,
    SklearnexSource,
    CumlSource,
    ReportedSource,
    WorkerSource,
    LinesSource,
)
