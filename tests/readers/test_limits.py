"""Past a limit a file is refused. Below it, awkward shapes finish: a quadratic step would not."""

import gzip
import sys

import pytest

import truelap
from support.programs import execute
from support.traces import US, Trace, load_bytes, micros

START = b'{"traceEvents": [{"ph": "X", "name": "a", "ts": 0, "dur": 1, "args": {"x": '
CAPPED = """
import resource, sys, truelap
from truelap.api.load import load
used = int(open("/proc/self/statm").read().split()[5]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_DATA, (used + (300 << 20),) * 2)
try:
    load(sys.argv[1])
except truelap.TruelapError as error:
    print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory in Linux's way")
@pytest.mark.parametrize(
    ("opening", "filling", "variable"),
    [
        (START + b'"', b"x", "TRUELAP_MAX_EVENT_BYTES"),
        (START + b"[", b"1,", "TRUELAP_MAX_EVENT_BYTES"),
        (START + b"[", b'{"name":1},', "TRUELAP_MAX_EVENT_BYTES"),
        (b"{", b" ", "TRUELAP_MAX_EVENT_BYTES"),
        (START, b"[", "TRUELAP_MAX_DEPTH"),
        (b"[", b'{"ph":"X","ts":1,"dur":1},', "TRUELAP_MAX_EVENTS"),
    ],
    ids=["string", "numbers", "objects", "header", "brackets", "events"],
)
def test_two_gigabytes_are_refused_under_a_memory_cap(
    tmp_path, monkeypatch, opening, filling, variable
):
    monkeypatch.setenv("TRUELAP_MAX_EVENTS", "300000")
    path = tmp_path / "bomb.json.gz"
    path.write_bytes(
        gzip.compress(opening) + gzip.compress(filling * (2**20 // len(filling))) * 2048
    )
    done = execute(sys.executable, "-c", CAPPED, path, timeout=120)
    assert f"raise {variable}" in done.stdout, done.stderr


def nested(depth):
    trace = Trace()
    for level in range(depth):
        trace.op("f", 2 * level, 4 * depth - 2 * level)
        trace.call("cudaStreamSynchronize", 2 * level, 2 * level + 1)
    return trace


def test_limits_can_be_changed(monkeypatch):
    monkeypatch.setenv("TRUELAP_MAX_DEPTH", "9")
    with pytest.raises(truelap.TruelapError, match="nests more than 9 deep"):
        nested(10).load()
    monkeypatch.setenv("TRUELAP_MAX_DEPTH", "lots")
    with pytest.raises(truelap.TruelapError, match="TRUELAP_MAX_DEPTH is 'lots'"):
        nested(10).load()
    monkeypatch.delenv("TRUELAP_MAX_DEPTH")
    monkeypatch.setenv("TRUELAP_MAX_EVENT_BYTES", "1000")
    with pytest.raises(truelap.TruelapError, match="over 1,000 bytes"):
        Trace().op("a" * 2000, 0, 1).op("b", 1, 2).load()


def test_deep_arguments_cost_only_themselves():
    profile = load_bytes(START + b"[" * 50_000 + b"]" * 50_000 + b"}}]}")
    assert micros(profile) == {"a": 1}
    assert "nested too deep to keep" in str(profile)


def test_deep_nesting_with_a_wait_at_every_level():
    data = nested(50_000).load().to_dict()
    assert data["ops"][0]["host_ns"] == 200_000 * US
    assert max(len(wait["stack"]) for wait in data["waits"]) == 64


def test_many_names_on_thousands_of_threads():
    trace = Trace()
    for i in range(200_000):
        trace.op(f"op{i}", i, i + 1, tid=i % 5000)
    data = trace.load().to_dict()
    assert (len(data["ops"]), len(data["threads"])) == (200_001, 5000)


def test_many_waits_over_many_kernels():
    trace = Trace()
    for at in range(0, 3_000_000, 100):
        trace.launch("mm", at, (at + 10, at + 90)).sync("item", at + 20, at + 90)
    assert micros(trace.load(), "waited_ns") == {"item": 30_000 * 70}
