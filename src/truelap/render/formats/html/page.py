"""Fill a template, and fold its styles, scripts and data into it."""

import base64
import hashlib
import re
import zlib
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

import msgspec
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from truelap.base.names import short_name
from truelap.base.units import counted, duration, share
from truelap.render.document import visible

_PACKAGE = "truelap.render.formats.html"
_STYLES = ("page.css", "tables.css", "pictures.css")
_SCRIPTS = ("page.js", "tables.js")


def fill(
    template: str, *, styles: Sequence[str] = (), scripts: Sequence[str] = (), **content: Any
) -> str:
    """A whole page. Its policy lets this one script run, and lets nothing be fetched."""
    script = _joined([*_SCRIPTS, *scripts, "start.js"])
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    page = templates().get_template(template)
    return page.render(style=_joined([*_STYLES, *styles]), script=script, digest=digest, **content)


@cache
def templates() -> Environment:
    """Whatever a template prints is escaped, with its control characters spelled out."""
    environment = Environment(
        loader=PackageLoader(_PACKAGE),
        autoescape=True,
        finalize=lambda value: visible(value) if type(value) is str else value,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "anchors": _anchors,
        "counted": counted,
        "duration": duration,
        "packed": _packed,
        "percent": lambda part, whole: f"{100 * part / whole if whole else 0:.5g}%",
        "share": share,
        "short": short_name,
    }
    return environment


def _anchors(titles: Iterable[str]) -> list[str]:
    """For each title, the end of a link to it. Titles can repeat, and these cannot."""
    anchors: list[str] = []
    for title in titles:
        anchor = "-".join(re.findall("[a-z0-9]+", title.lower())) or "section"
        anchors.append(
            f"{anchor}_{len(anchors)}"
            if anchor in (*anchors, "top", "tip", "keys", "theme")
            else anchor
        )
    return anchors


def _packed(data: object) -> Markup:
    """JSON, deflated, in Base64, in which no name can close the element that holds it."""
    return Markup(base64.b64encode(zlib.compress(msgspec.json.encode(data))).decode())


def _joined(names: Sequence[str]) -> Markup:
    folder = files(_PACKAGE) / "static"
    return Markup("\n".join((folder / name).read_text(encoding="utf-8") for name in names))
