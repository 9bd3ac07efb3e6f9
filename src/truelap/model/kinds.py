"""The kinds of span, the roles of a track, and the names that capture and the readers share."""

from enum import IntEnum, auto


class Kind(IntEnum):
    """A span's kind. Tables and saved files hold the lower-case name, never the number."""

    OPERATOR = 0

    ANNOTATION = auto()
    STEP = auto()
    LAP = auto()
    MODULE = auto()
    FRAME = auto()

    RUNTIME = auto()
    LAUNCH = auto()
    COPY = auto()
    SYNC = auto()
    ALLOC = auto()
    FREE = auto()

    KERNEL = auto()
    MEMCPY = auto()
    MEMSET = auto()
    OTHER_WORK = auto()

    @property
    def label(self) -> str:
        """The lower-case name that tables use."""
        return self.name.lower()


MARKS = (Kind.ANNOTATION, Kind.STEP, Kind.LAP)
"""The scopes that a program marks on purpose. Only these make a host thread or a row."""
SCOPES = (*MARKS, Kind.MODULE, Kind.FRAME)
RUNTIME_CALLS = (Kind.RUNTIME, Kind.LAUNCH, Kind.COPY, Kind.SYNC, Kind.ALLOC, Kind.FREE)
HOST_EVENTS = (Kind.OPERATOR, *MARKS, *RUNTIME_CALLS)
TIMED_WORK = (Kind.KERNEL, Kind.MEMCPY, Kind.MEMSET)
"""The device work whose start and end say when the device was busy."""
WORK = (*TIMED_WORK, Kind.OTHER_WORK)

ROLES = ("main", "backward", "helper", "device")
"""A track is a process's main thread, an autograd thread, any other thread, or a device stream."""

COMPILE = "[compile]"
"""The name of the operator that stands for time spent compiling."""
DISPATCH = "dispatch"
"""The name of the call with which JAX launches a whole XLA program."""
GRAPH_TRACE = "graph_trace"
"""The `detail` of a kernel span that stands for a whole graph, whose kernels were not recorded."""
OWN_WAIT = "truelap.wait"
"""The annotation around truelap's own wait for a device."""
SENTINEL = "truelap_sentinel"
"""The tiny JAX function that truelap launches in order to wait for a device."""

BACKWARD_OPERATOR = (
    r"^autograd::engine::evaluate_function|^torch::autograd::AccumulateGrad|^\w+Backward\d*$"
)
"""A pattern that matches the names of the operators in PyTorch's backward pass."""

LAP_TABLE = "laps"
"""The name of the table of lap totals. Each row has a `path`, and totals for some of its calls."""
