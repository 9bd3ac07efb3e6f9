"""Shortens long names and paths to the part that a person would recognise."""

import os
import re
from contextlib import suppress

_LONGEST = 80
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|autograd::engine::evaluate_function: ")
_WRAPPER = re.compile(r"elementwise|reduce_kernel|multi_tensor_apply|^Kernel\d?$|device_kernel")
_PLUMBING = re.compile(
    r"gpu_kernel|TensorIterator|^(Binary|[AB]?Unary)Functor|^ReduceOp$|wrapper|^operator$"
    r"|TensorListMetadata|^(unsigned|signed|float|double|short|const|false|lambda|array|detail)$|Float\d+|^nullary"
)
_IDENTIFIER = re.compile(r"\b([A-Za-z_]\w{4,})\b(?!::)")


def short_name(name: str, width: int = _LONGEST) -> str:
    """Return at most `width` characters of a name. One that fits is left as it is."""
    if len(name) <= width:
        return name
    name = _NOISE.sub("", name)
    if len(name) > width and (template := re.match(r"(?:\w+::)*(\w+)([<(].*[>)])$", name)):
        name, arguments = template[1], template[2]
        # A generic kernel's name says nothing: what it does is among its template arguments.
        if _WRAPPER.search(name):
            telling = (it for it in _IDENTIFIER.findall(arguments) if not _PLUMBING.search(it))
            name = f"{name}<{next(telling, '…')}>"
    if len(name) <= width:
        return name
    head = (width - 1) // 2
    return f"{name[:head]}…{name[len(name) - (width - 1 - head) :]}"


def short_path(source: str) -> str:
    """Return a `file:line` relative to the current folder, if the file is inside it."""
    with suppress(OSError):
        return source.removeprefix(os.getcwd() + os.sep)
    return source
