"""The exact first screen of one trace for each bound. Regenerate none without reading it."""

from pathlib import Path

import pytest

import truelap
from support.traces import Trace

MS = 1000
SCREENS = Path(__file__).with_name("screens")
SGEMM = "ampere_sgemm_128x64_tn"
LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"


def loop(step):
    """Five steps of 10 ms, each filled in by `step(trace, start)`."""
    trace = Trace()
    for number, at in enumerate(range(0, 50 * MS, 10 * MS)):
        step(trace.scope(f"ProfilerStep#{number}", at, at + 10 * MS), at)
    return trace


def computing(trace, at):
    trace.launch("aten::mm", at, (at + 10, at + 9900), name=SGEMM)
    trace.op("aten::one_hot", at + 20, at + 9950).sync("aten::item", at + 30, at + 9905)


def loading(trace, at):
    trace.scope(LOADER, at, at + 6 * MS)
    trace.launch("aten::cudnn_convolution", at + 6 * MS, (at + 6010, at + 10 * MS), name=SGEMM)


def tokenising(trace, at):
    trace.scope("tokenise", at, at + 8 * MS)
    trace.launch("aten::mm", at + 8 * MS, (at + 8010, at + 10 * MS), name=SGEMM)


def communicating(trace, at):
    trace.launch("aten::mm", at, (at + 10, at + 4 * MS), name=SGEMM)
    runs = (at + 3 * MS, at + 10 * MS)
    trace.launch("record_param_comms", at + 2990, runs, name="ncclDevKernel_AllReduce", stream=8)
    trace.call("cudaDeviceSynchronize", at + 3010, at + 10 * MS)


def copying(trace, at):
    link = trace.op("aten::copy_", at, at + 7 * MS).call("cudaMemcpyAsync", at + 5, at + 6995)
    trace.work(link, at + 10, at + 6990, cat="gpu_memcpy", name="Memcpy HtoD (Pageable -> Device)")
    trace.launch("aten::mm", at + 7 * MS, (at + 7010, at + 10 * MS), name=SGEMM)


def compiling(trace, at):
    trace.op("forward", at, at + 9 * MS).op("dynamo", at + 10, at + 8 * MS)
    trace.launch("aten::mm", at + 8 * MS, (at + 8010, at + 10 * MS), name=SGEMM)


def launching_unseen(trace, at):
    trace.op("aten::mm", at, at + 9 * MS).call("cudaLaunchKernel", at + 10, at + 20)


STEPS = {
    "compute": computing,
    "input": loading,
    "host": tokenising,
    "communication": communicating,
    "transfer": copying,
    "compile": compiling,
    "unknown": launching_unseen,
}


@pytest.mark.parametrize("bound", STEPS)
def test_the_first_screen(bound):
    profile = loop(STEPS[bound]).load()
    assert profile.to_dict()["bound"] == bound
    assert profile.render() == (SCREENS / f"{bound}.txt").read_text(encoding="utf-8")


def test_the_details():
    text = loop(computing).load().render(details=True)
    assert text == (SCREENS / "details.txt").read_text(encoding="utf-8")


def test_choosing_a_table_or_an_order_overrides_the_verdicts():
    profile = loop(computing).load()
    assert "Operators by true time" in profile.render(by="op")
    assert "Operators by calls" in profile.render(sort="calls")
    assert "Classes by device time" in profile.render(by="class")
    assert profile.render("csv") == profile.render("csv", by="op")


def test_a_real_report_fits_about_one_screen_and_leads_with_no_artefact(shared):
    paths = [*shared.glob("traces/[hkptz]*/*"), *shared.glob("samples/pairs/*/*")]
    assert len(paths) > 25
    for path in paths:
        profile = truelap.load(path)
        assert len(profile.render().splitlines()) <= 62, path
        assert "[" not in profile.to_dict()["summary"], path
