"""`truelap.profile`, which records a block of the running program."""

import os
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from truelap.analysis.view import View
from truelap.api.profile import Profile
from truelap.api.result import check_format, check_output
from truelap.api.run_reader import RunReader
from truelap.base.arguments import check_types
from truelap.base.gc_threshold import seldom_collected
from truelap.capture.folder import discard_if_temporary, new_run
from truelap.capture.join import handing_over
from truelap.capture.options import Options, Steps, step_range
from truelap.capture.process.identity import warn
from truelap.capture.session import Session
from truelap.readers.paths import PathLike


@contextmanager
def profile(
    *,
    quiet: bool = False,
    shapes: bool = False,
    lines: bool = False,
    memory: bool = False,
    only: str | None = None,
    verbose: bool = False,
    steps: Steps | None = None,
    delay: float | None = None,
    duration: float | None = None,
    run_dir: PathLike | None = None,
    output: PathLike | Iterable[PathLike] = (),
    format: str = "table",
    by: str | None = None,
    sort: str | None = None,
    top: int | None = None,
    details: bool = False,
) -> Iterator[Profile]:
    """Profile the PyTorch or JAX code in a block, and print the report unless `quiet`.

    The options are those of `truelap run`. If the block raises, the report still comes.

    >>> with truelap.profile() as p:
    ...     train_step()
    >>> p.save("step.truelap")
    """
    check_types(profile.__annotations__, locals())
    view = View(by, sort, top, details=details)
    options = Options(shapes, lines, only, verbose, step_range(steps), delay, duration, memory)
    options = options.for_view(view)
    check_format(format)
    paths = [output] if isinstance(output, str | os.PathLike) else output
    outputs = [Path(path).absolute() for path in paths]
    for path in outputs:
        check_output(path, Profile)

    result = Profile()

    def deliver() -> None:
        try:
            result._take(reader.read(), ())._measure_cpu(folder)
            if not quiet:
                result.report(format, **vars(view))
            for path in outputs:
                result.save(path, **vars(view))
        except Exception as error:
            warn(f"the report failed, and the program goes on: {error}")
        discard_if_temporary(folder)  # SIGTERM ends the process straight after this.

    with new_run(run_dir, options) as folder, handing_over(folder, options):
        reader = RunReader(folder, None if quiet else view)
        session = Session(folder, options, report=deliver)
        try:
            session.start()
            yield result
        finally:
            with seldom_collected(), closing(reader):
                session.finish(on_stopping=reader.prepare, spent=reader.spent)
