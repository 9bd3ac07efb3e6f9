"""Layouts, encodings and damage."""

import gzip

import pytest

import truelap
from support.traces import Trace, hidden_wait, load_bytes, micros, note_kinds

CLEAN = hidden_wait().text(indent=1)


@pytest.mark.parametrize(
    "data",
    [
        hidden_wait().text(separators=(",", ":")),
        gzip.compress(CLEAN),
        gzip.compress(CLEAN[:200]) + gzip.compress(CLEAN[200:]),
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        CLEAN.decode().encode("utf-16"),
        CLEAN.decode().encode("utf-32-be"),
        CLEAN[CLEAN.index(b"[") : CLEAN.rindex(b"]")] + b",",
    ],
    ids=["minified", "gzip", "members", "bom-crlf", "utf-16", "utf-32", "left-open"],
)
def test_other_layouts_read_the_same(data):
    assert load_bytes(data).to_dict() == load_bytes(CLEAN).to_dict()


@pytest.mark.parametrize(
    ("written", "read"),
    [
        (b'say "hi", twice', 'say "hi", twice'),
        (b'5" wide', '5" wide'),
        (rb"lib\torch\cuda", r"lib\torch\cuda"),
        (b"C:\\dir\\", "C:\\dir\\"),
        (b"two\nlines", "two\nlines"),
        (b"bad \xff byte", "bad \ufffd byte"),
    ],
)
def test_a_name_that_was_not_escaped_is_repaired(written, read):
    profile = load_bytes(CLEAN.replace(b"aten::one_hot", written))
    assert micros(profile)[read] == 105
    assert note_kinds(profile) == ["repaired"]


@pytest.mark.parametrize("chunk", [7, 64, 333])
def test_names_and_arguments_that_look_like_boundaries(monkeypatch, chunk):
    monkeypatch.setattr("truelap.readers.chunks.CHUNK_BYTES", chunk)
    name, trace = '},{"ph":"X"},{', Trace()
    for i in range(20):
        trace.op(name, i, i + 1, nested=[{"name": "x"}, {"name": "y"}, {"ph": "X"}])
    profile = load_bytes(trace.text())
    assert micros(profile) == {name: 20}
    assert note_kinds(profile) == []


def test_a_cut_costs_only_the_event_that_it_touches():
    whole = load_bytes(CLEAN).spans().height
    ends = [at + 4 for at in range(len(CLEAN)) if CLEAN.startswith(b"\n  }", at)]
    assert len(ends) == whole
    for cut in range(ends[0], CLEAN.rindex(b"]"), 11):
        profile = load_bytes(CLEAN[:cut])
        assert profile.spans().height == sum(end <= cut for end in ends)
        assert "cut-off" in note_kinds(profile)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "is empty"),
        (b'{"model_type": "bert"}', 'no "traceEvents"'),
        (b"[1, 2, 3]", "not a trace"),
        (b'{"traceEvents": []}', "no timed events"),
        (b"\x89PNG\r\n", "not a trace"),
        (b"\x1f\x8b garbage", "damaged gzip"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"\n\xff\x7f\x12\x09/host:CPU", "cut-off .xplane.pb"),
    ],
)
def test_what_is_no_trace_is_refused_with_the_cause(data, cause):
    with pytest.raises(truelap.TruelapError, match=f"trace.json: .*{cause}"):
        load_bytes(data)
