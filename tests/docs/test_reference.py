"""The manual names all that the product has."""

import inspect
import re

import pytest
import typer

import truelap
from support.manual import prose, text_of
from support.programs import ROOT
from truelap.analysis.view import GROUPINGS
from truelap.cli import app
from truelap.model.kinds import Kind
from truelap.model.recording import SPANS, TRACKS
from truelap.readers import limits

REFERENCE = ROOT / "docs/reference.md"
VERBS = typer.main.get_command(app).commands
SOURCE = ROOT / "src/truelap"


def named(heading, page=REFERENCE):
    """The words in code type under a heading, up to the next."""
    section = prose(page).split(f"# {heading}\n")[1].split("\n#")[0]
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]+)`", section))))


def keywords(function):
    return set(inspect.signature(function).parameters)


def test_every_public_name():
    methods = {name for name in dir(truelap.Profile) if not name.startswith("_")}
    assert {*truelap.__all__, *methods} | keywords(truelap.load) <= named("Python")


@pytest.mark.parametrize(
    ("function", "heading", "page"),
    [
        ("profile", "truelap run", "reference.md"),
        ("profile_onnx", "Reference", "onnx.md"),
        ("compare", "Reference", "comparing.md"),
        ("sweep", "Reference", "comparing.md"),
        ("diff", "Reference", "diff.md"),
    ],
)
def test_every_keyword(function, heading, page):
    documented = named(heading, ROOT / "docs" / page) | {"model"}
    assert keywords(getattr(truelap, function)) <= documented


@pytest.mark.parametrize("verb", VERBS)
def test_every_option_and_no_other(verb):
    options = {name for it in VERBS[verb].params for name in it.opts if name.startswith("-")}
    own = {word for word in named(f"truelap {verb}") if re.match(r"--?\w", word)}
    assert own <= options <= own | named("Command line")


def test_every_variable():
    source = "".join(map(text_of, SOURCE.rglob("*.py")))
    variables = set(re.findall(r'"(TRUELAP_\w+)"', source))
    assert variables
    assert variables == {word for word in named("Environment") if word.startswith("TRUELAP_")}


@pytest.mark.parametrize("limit", [limits.EVENT_BYTES, limits.DEPTH, limits.EVENTS])
def test_every_limits_default(limit):
    assert f"| `{limit.variable}` | {limit.default:,} |" in text_of(ROOT / "docs/traces.md")


def test_every_json_key():
    profile = truelap.load(ROOT / "tests/fixtures/profile-v1.truelap")
    documented = named("JSON")
    for page in ("clocks.md", "fallbacks.md"):
        documented |= named("Reference", ROOT / "docs" / page)
    for by in GROUPINGS:
        data = profile.to_dict(by=by)
        rows = [rows[0] for rows in data.values() if rows and isinstance(rows, list)]
        assert set(data).union(*rows) <= documented


def test_every_saved_column_and_kind():
    assert {*SPANS, *TRACKS, *(kind.label for kind in Kind)} <= named("The .truelap file")


def test_every_kind_of_finding():
    source = "".join(map(text_of, (SOURCE / "analysis").rglob("*.py")))
    documented = re.findall(r"^\| `([a-z-]+)` \|", text_of(ROOT / "docs/findings.md"), re.MULTILINE)
    assert documented
    assert set(re.findall(r'Finding\(\s*"([\w-]+)"', source)) == set(documented)
