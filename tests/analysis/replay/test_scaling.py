"""`--scale` takes each name as a report shows it, and means the same thing by it."""

import pytest

from support.traces import US, Trace

LOADER = "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"
BACKWARD = "autograd::engine::evaluate_function: NativeLayerNormBackward0"
GEMM = "Cijk_Alik_Bljk_BBS_BH_Bias_HA_S_SAV_UserArgs_MT256x192x64"


@pytest.fixture(scope="module")
def profile():
    """20 ms in which nothing overlaps. The slower GEMM has the later name."""
    trace = Trace().scope("ProfilerStep#7", 0, 20_000).scope(LOADER, 0, 1000)
    trace.scope("tokenize", 1000, 3000).op("aten::cat", 1000, 1400).op(BACKWARD, 3000, 3600)
    for at, end, tuning in ((4000, 5010, "A"), (5010, 8020, "B")):
        trace.launch("aten::mm", at, (at + 10, end), name=f"{GEMM}_{tuning * 40}")
        trace.sync("aten::item", at + 10, end)
    trace.work(trace.call("cudaGraphLaunch", 8020, 8030), 8030, 13_030, name="in_graph")
    return trace.sync("aten::item", 8030, 13_030).load()


@pytest.mark.parametrize(
    ("name", "us"),
    [
        ("[loading data]", 1000),
        (f"[in {LOADER}]", 1000),
        ("[in enumerate(Data…__next__]", 1000),
        ("tokenize", 2000),
        ("[in tokenize]", 1600),
        ("[Python outside operators]", 7370),
        ("Python outside operators", 7370),
        ("NativeLayerNormBackward0", 600),
        ("[cudaGraphLaunch]", 5000),
        ("ProfilerStep", 9000),
        (GEMM, 4000),
        (f"{GEMM} #1", 3000),
        (f"{GEMM} #2", 1000),
        ("Cijk_Alik_Bljk…MT256x192x64 #1", 3000),
    ],
)
def test_a_name_stands_for_what_the_report_shows_beside_it(profile, name, us):
    assert profile.what_if(scale={name: 0}).to_dict()["predicted_ns"] == (20_000 - us) * US


@pytest.mark.parametrize("sort", [None, "name"])
def test_a_kernel_has_one_number_in_every_table(profile, sort):
    words = " ".join(profile.render(by="kernel", sort=sort, details=True).split())
    assert f"{GEMM} #1 3.00 ms" in words
    assert "MT256x192x64 #1 device 3.00 ms" in words


def test_python_on_the_critical_path_is_among_the_usual_changes(profile):
    changes = {it["change"]: it["predicted_ns"] for it in profile.what_if().to_dict()["changes"]}
    assert changes["[Python outside operators] 2x faster"] == (20_000 - 7370 // 2) * US


def test_laps_alone_can_be_scaled():
    laps = Trace().scope("parse", 0, 5000).scope("solve", 5000, 9000).load()
    assert laps.what_if(scale={"solve": 0.5}).to_dict()["summary"] == (
        "The recording takes 9.00 ms. With solve 2x faster, it would take 7.00 ms (-22%)."
    )
