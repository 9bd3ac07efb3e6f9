"""The IPython magics `%truelap` and `%%truelap`, which take the options of `truelap run`."""

import ast
import hashlib
import inspect
import io
import linecache
import shlex
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

from truelap.api import live
from truelap.errors import TruelapError

LAST_PROFILE = "_truelap"
_PROGRAM_PARAMETERS = ("program", "module")

_HELP = """Profile a statement or a cell, and show where its time went.

    %truelap [OPTIONS] STATEMENT
    %%truelap [OPTIONS]

The profile is left in the variable `_truelap`. The options are those of `truelap run`:

"""


def load_ipython_extension(shell: Any) -> None:
    """Add the magics `%truelap` and `%%truelap`. `%load_ext truelap` calls this."""
    from IPython.core.error import UsageError
    from IPython.core.magic import needs_local_scope, no_var_expand

    options = _RunOptions()

    def magic(line: str, cell: str | None = None, local_ns: dict[str, Any] | None = None) -> Any:
        try:
            chosen, statement = options.parse(line)
            if chosen is None:
                print(magic.__doc__)
                return None
            if cell is not None and statement and not statement.startswith("#"):
                raise TruelapError(f"{statement!r} is no option; put the code on the lines below")
            if not (statement if cell is None else cell).strip():
                raise TruelapError("nothing to profile; give a statement, or use %%truelap")
            # The blank line stands for the magic's own, so that lines keep their numbers.
            code = _compile_cell(shell, statement if cell is None else f"\n{cell}", local_ns)
            _refuse_program_options(chosen)
        except TruelapError as error:
            raise UsageError(str(error)) from None
        return _profile(shell, code, chosen)

    magic.__doc__ = _HELP + options.help_text()
    shell.register_magic_function(no_var_expand(needs_local_scope(magic)), "line_cell", "truelap")


class _RunOptions:
    """The parser of `truelap run`, applied to a magic's line."""

    def __init__(self) -> None:
        import typer

        from truelap.cli.run import run

        app = typer.Typer(add_completion=False, rich_markup_mode=None)
        app.command()(run)
        self._command: Any = typer.main.get_command(app)
        params: list[Any] = self._command.params
        self._options = [param for param in params if param.name not in _PROGRAM_PARAMETERS]

    def help_text(self) -> str:
        return "\n".join(f"{', '.join(opt.opts):<22}{opt.help or ''}" for opt in self._options)

    def parse(self, line: str) -> tuple[dict[str, Any] | None, str]:
        """Return the options given, or None if help was asked for, and the rest of the line."""
        words, rest = self._split(line)
        if {"-h", "--help"} & set(words):
            return None, rest
        try:
            given = self._command.make_context("%truelap", [*words, "--", "code"]).params
        except Exception as error:
            raise TruelapError(getattr(error, "format_message", error.__str__)()) from error
        defaults = self._command.make_context("%truelap", ["code"]).params
        return {name: value for name, value in given.items() if value != defaults[name]}, rest

    def _split(self, line: str) -> tuple[list[str], str]:
        value_flags = {name for opt in self._options if not opt.is_flag for name in opt.opts}
        words: list[str] = []
        rest = line.strip()
        while rest.startswith("-") or (words and words[-1] in value_flags):
            if not rest:
                raise TruelapError(f"{words[-1]} needs a value")
            word, rest = _first_word(rest)
            if word == "--":
                break
            words.append(word)
        return words, rest


def _first_word(text: str) -> tuple[str, str]:
    """Split off one word as a shell would. The rest may be Python, so it is left untouched."""
    stream = io.StringIO(text)
    lexer = shlex.shlex(stream, posix=True)
    lexer.whitespace_split, lexer.commenters, lexer.escape = True, "", ""
    try:
        return lexer.get_token() or "", stream.read().lstrip()
    except ValueError as error:
        raise TruelapError(f"cannot read the options in {text!r}: {error}") from error


def _compile_cell(shell: Any, cell: str, local_ns: dict[str, Any] | None) -> Callable[[], Any]:
    """Return a function that runs a cell in the user's namespace and gives its last value."""
    source = shell.transform_cell(cell)
    source = "\n" * (len(cell) - len(cell.lstrip("\n"))) + source.lstrip("\n")
    number = len(shell.history_manager.input_hist_raw) - 1
    name = f"<ipython-input-{number}-{hashlib.sha256(source.encode()).hexdigest()[:12]}>"
    linecache.cache[name] = (len(source), None, source.splitlines(keepends=True), name)
    tree = shell.transform_ast(shell.compile.ast_parse(source, filename=name))
    last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
    parts = [shell.compile(tree, name, "exec")]
    if last:
        parts.append(shell.compile(ast.Expression(last.value), name, "eval"))
    runs = [partial(eval, part, shell.user_global_ns, local_ns) for part in parts]
    return lambda: [run() for run in runs][-1]


def _refuse_program_options(chosen: dict[str, Any]) -> None:
    known = {*inspect.signature(live.profile).parameters, "fail_on_fallback", "allow", "open"}
    for name in chosen.keys() - known:
        flag = "-m" if name == "module" else f"--{name.replace('_', '-')}"
        raise TruelapError(f"{flag} applies only to a whole program; use `truelap run`")


def _profile(shell: Any, code: Callable[[], Any], chosen: dict[str, Any]) -> Any:
    from IPython.core.error import UsageError

    from truelap.cli.options import Destination

    gated, allow = chosen.pop("fail_on_fallback", False), chosen.pop("allow", ())
    show_page = chosen.pop("open", False)
    with ExitStack() as stack:
        try:
            profile = stack.enter_context(live.profile(**chosen))
        except TruelapError as error:
            raise UsageError(str(error)) from None
        shell.user_ns[LAST_PROFILE] = profile
        value = code()
    if show_page:
        Destination("table", None, quiet=True, open=True).deliver(profile)
    if gated:
        profile.assert_no_fallback(allow)
    return value
