"""`truelap.profile_onnx`, which profiles an ONNX model with no code of the user's around it."""

import sys
import tempfile
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from truelap.api.profile import Profile
from truelap.base.files import check_writable
from truelap.capture.sources.ort.explain import plugin_libraries
from truelap.errors import TruelapError, require
from truelap.onnx.child_process import STAGES, measure_apart
from truelap.onnx.inputs.user_inputs import read_inputs
from truelap.onnx.job import Job, batch_sizes, model_file, whole
from truelap.onnx.record import deliver_optimized, recording_of
from truelap.readers.paths import PathLike
from truelap.render.progress import progress_bar

Provider = str | tuple[str, Mapping[str, Any]]


def profile_onnx(
    model: Any,
    *,
    batch: int | Iterable[int] | None = None,
    dims: Mapping[str, int] | None = None,
    inputs: Mapping[str, Any] | PathLike | None = None,
    provider: Provider | Iterable[Provider] | Mapping[str, Mapping[str, Any]] | None = None,
    runs: int | None = None,
    threads: int | None = None,
    optimize: str | None = None,
    session_options: Any = None,
    seed: int = 0,
    save_optimized: PathLike | None = None,
) -> Profile:
    """Find which operators of an ONNX model are slow. `model` is a path, bytes or a ModelProto.

    Inputs that are not given are made from the graph, at a batch size of 10. The model runs in
    another process, unless there are `session_options`, which cannot be sent to one.

    >>> profile = truelap.profile_onnx("model.onnx", batch=[1, 8], dims={"sequence": 128})
    >>> profile.report(by="node")
    """
    for package in ("onnx", "onnxruntime"):
        require(package, extra="onnx")
    runtime = sys.modules.get("onnxruntime")
    if session_options is not None and not (
        runtime and isinstance(session_options, runtime.SessionOptions)
    ):
        raise TruelapError("session_options must be an onnxruntime.SessionOptions")
    with tempfile.TemporaryDirectory(prefix="truelap-", ignore_cleanup_errors=True) as folder:
        path, label = model_file(model, Path(folder))
        optimized = None if save_optimized is None else Path(save_optimized)
        if optimized:
            for each in (optimized, optimized.with_name(f"{optimized.name}.data")):
                check_writable(each, [path, path.with_name(f"{path.name}.data")])
        job = Job(
            path=path,
            label=label,
            folder=Path(folder),
            batches=batch_sizes(batch),
            dims={
                name: whole(size, f"the dimension {name}", 0) for name, size in (dims or {}).items()
            },
            inputs=read_inputs(inputs),
            providers=_providers(provider),
            plugins=plugin_libraries(runtime) if runtime else {},
            runs=None if runs is None else whole(runs, "the number of runs"),
            threads=None if threads is None else whole(threads, "the number of threads"),
            optimize=optimize,
            seed=whole(seed, "the seed", 0),
            optimized=optimized.name if optimized else None,
        )
        if session_options is None:
            with progress_bar("Running the model", len(STAGES)) as advance:
                measured = measure_apart(job, advance)
        else:
            from truelap.onnx.measure import measure

            measured = measure(job, lambda _: None, session_options)
        if optimized:
            deliver_optimized(job, optimized)
        return Profile()._fill(recording_of(job, measured), [path])


def _providers(given: Any) -> dict[str, dict[str, str]]:
    """Return each provider's options, from one or several names or (name, options) pairs."""
    given = given.items() if isinstance(given, Mapping) else given
    is_pair = isinstance(given, tuple) and len(given) == 2 and isinstance(given[1], Mapping)
    chosen: dict[str, dict[str, str]] = {}
    is_one = is_pair or isinstance(given, str) or not isinstance(given, Iterable | None)
    for each in [given] if is_one else given or ():
        match each:
            case str(name):
                chosen[name] = {}
            case (str(name), Mapping() as options):
                chosen[name] = {str(key): str(value) for key, value in options.items()}
            case _:
                raise TruelapError(f"the provider is {each!r}; give a name, or a name and a dict")
    return chosen
