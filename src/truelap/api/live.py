"""Profile a block of the running program."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from truelap.api.profile import Profile
from truelap.api.result import check_format, check_output
from truelap.capture.folder import new_run
from truelap.capture.options import Options
from truelap.capture.session import Session, warn
from truelap.model.view import View

PathLike = str | os.PathLike[str]


@contextmanager
def profile(
    *,
    quiet: bool = False,
    shapes: bool = False,
    lines: bool = False,
    only: str | None = None,
    verbose: bool = False,
    run_dir: PathLike | None = None,
    output: PathLike | Iterable[PathLike] = (),
    format: str = "table",
    by: str = "op",
    sort: str | None = None,
    top: int | None = None,
) -> Iterator[Profile]:
    """Profile the PyTorch or JAX code in a block, and print the report unless `quiet`.

    The options are those of `truelap run`. If the block raises, the report still comes.

    >>> with truelap.profile() as p:
    ...     train_step()
    >>> p.save("step.truelap")
    """
    view = View(by, sort, top)
    options = Options(shapes=shapes, lines=lines, only=only, verbose=verbose).for_view(view)
    check_format(format)
    paths = [output] if isinstance(output, str | os.PathLike) else output
    outputs = [Path(path).absolute() for path in paths]
    for path in outputs:
        check_output(path, Profile)

    result = Profile()

    def deliver(folder: Path) -> None:
        from truelap.readers.run import read_run

        result._fill(read_run(folder))
        if not quiet:
            result.report(format, **vars(view))
        for path in outputs:
            result.save(path, **vars(view))

    with new_run(run_dir) as folder:
        session = Session(folder, options)
        session.start()
        try:
            yield result
        finally:
            session.finish()
            if session.is_ours:
                try:
                    deliver(folder)
                except Exception as error:
                    warn(f"the report failed, and the program goes on: {error}")
