import gzip
import os
import sys
import zipfile

import polars as pl
import pytest

import truelap
from support.nsys import Export, write_tables
from support.traces import assert_balanced, micros, note_kinds


@pytest.fixture
def load(tmp_path):
    return lambda export: truelap.load(export.write(tmp_path / "run.sqlite"))


def waiting_export(pid=100, device=0):
    """`metrics` waits 900 µs for the kernel that `model` launched."""
    export = Export(pid).range("model", 10, 20).launch("gemm", 12, (20, 1000), device=device)
    export.range("metrics", 100, 1000).call("cudaStreamSynchronize_v3020", 100, 1000)
    return export


def test_a_wait_goes_to_the_range_that_launched_the_work(load):
    profile = load(waiting_export())
    assert micros(profile, by="scope") == {"model": 910, "[outside scopes]": 80}
    assert micros(profile, "waited_ns") == {"[cudaStreamSynchronize]": 900}
    assert_balanced(profile.to_dict())


def test_gzip_and_odd_names_change_nothing(tmp_path):
    plain = waiting_export().write(tmp_path / "a ?#%20.sqlite")
    packed = tmp_path / "b.sqlite.gz"
    packed.write_bytes(gzip.compress(plain.read_bytes()))
    assert truelap.load(packed).spans().equals(truelap.load(plain).spans())
    assert len(list(tmp_path.iterdir())) == 2


def test_processes_are_ranks_and_their_ids_do_not_mix(load):
    export = waiting_export(pid=100, device=1)
    export.pid = 200
    export.range("other", 0, 8).launch("relu", 1, (10, 30))
    export.pid = 50
    export.call("cuInit", 1, 9000)
    profile = load(export)
    assert micros(profile, "device_ns", by="scope") == {"model": 980, "other": 20}
    threads = profile.to_dict()["threads"]
    assert [(it["rank"], it["pid"]) for it in threads] == [(0, 200), (1, 100)]
    assert {"local-ranks", "skipped"} <= set(note_kinds(profile))


def test_each_nodes_processes_get_ranks_of_their_own(tmp_path):
    for node in "ab":
        export = waiting_export()
        export.pid = 101
        export.launch("relu", 1, (10, 30), device=1).write(tmp_path / f"{node}.sqlite")
    devices = truelap.load(tmp_path).to_dict()["devices"]
    assert [(it["rank"], it["device"]) for it in devices] == [(0, 0), (1, 1), (2, 0), (3, 1)]


def test_a_graph_launch_keeps_the_device_busy(load):
    export = Export()
    export.on_stream("GRAPH_TRACE", export.call("cudaGraphLaunch_v10000", 1, 5), 5, 905, graphId=4)
    data = load(export).to_dict()
    assert data["device_work"]["graph_trace"] == {"count": 1, "ns": 900_000}
    assert data["device_work"]["kernel"]["count"] == 0
    assert (data["devices"][0]["busy_ns"], data["bound"]) == (900_000, "compute")


def test_a_call_recorded_twice_counts_once_and_copies_name_their_memory(load):
    export = Export()
    link = export.call("cudaMemcpy_v3020", 10, 100)
    export.call("cudaMemcpy", 9, 101, link=link, by=67)
    export.on_stream("MEMCPY", link, 20, 90, copyKind=1, srcKind=0, dstKind=2)
    names = load(export).spans()["name"].to_list()
    assert names == ["cudaMemcpy", "Memcpy HtoD (Pageable -> Device)"]


def test_a_synchronize_waits_for_the_stream_of_its_record(load):
    export = Export().launch("awaited", 1, (10, 990), stream=9).launch("beside", 8, (15, 995))
    link = export.call("cudaStreamSynchronize_v3020", 100, 1000)
    export.on_stream("SYNCHRONIZATION", link, 100, 1000, stream=9, syncType=2, eventId=2**32 - 1)
    assert micros(load(export), by="kernel") == {"awaited": 890}


def test_an_event_is_its_last_record_before_the_wait(load):
    export = Export()
    for at, name, stream in ((1, "beside", 7), (20, "awaited", 9)):
        export.launch(name, at, (at + 9, 1004 - stream), stream=stream)
        link = export.call("cudaEventRecord_v3020", at + 6, at + 7)
        export.on_stream("CUDA_EVENT", link, 0, 0, stream=stream, eventId=1)
    link = export.call("cudaEventSynchronize_v3020", 100, 1000)
    export.on_stream("SYNCHRONIZATION", link, 100, 1000, stream=2**32 - 1, eventId=1)
    assert micros(load(export), by="kernel") == {"awaited": 895}


def test_emit_nvtx_gives_operators_with_shapes(load):
    export = Export().range("block, op_id = 1", 1, 50).launch("gemm", 12, (20, 30))
    export.range(
        "aten::mm, seq = 7, op_id = 2, sizes = [[2, 3], [3, 4]], input_op_ids = []", 10, 20
    )
    export.add(
        "NVTX_EVENTS", 60, 70, eventType=60, textId=export.string("kept"), globalTid=export.thread()
    )
    export.add("NVTX_EVENTS", 5, None, eventType=75, text="a domain", globalTid=export.thread())
    profile = load(export)
    row = profile.ops(by="shape").filter(pl.col("device_ns") > 0).row(0, named=True)
    assert (row["name"], row["shape"]) == ("aten::mm", "[[2, 3], [3, 4]]")
    assert set(profile.ops(by="scope")["name"]) == {"block", "kept", "[outside scopes]"}


def training(step=None, autograd=None, ranges=("forward", "backward", "optimizer.step")):
    export = Export()
    for number, at in enumerate(range(1000, 5000, 1000)):
        if step:
            export.range(step.format(number), at, at + 950)
        for began, name, tid in zip(
            (at, at + 300, at + 600), ranges, (None, autograd, None), strict=True
        ):
            export.range(name, began + 1, began + 290)
            for launch in range(began + 10, began + 250, 20):
                export.launch("k", launch, (launch + 6, launch + 16), tid=tid)
    return export


@pytest.mark.parametrize(
    ("step", "count"), [("iteration {}", 4), ("step", 4), ("train", 4), ("layer {}", 0), (None, 0)]
)
def test_a_range_that_repeats_around_all_the_work_is_a_step(load, step, count):
    assert load(training(step)).steps()["name"].to_list() == [step.format(n) for n in range(count)]


@pytest.mark.parametrize("second", ["backward", "second half"])
def test_a_range_owns_what_the_autograd_thread_launches_inside_it(load, second):
    profile = load(training(autograd=7, ranges=("forward", second, "update")))
    assert micros(profile, "device_ns", by="scope") == {"forward": 480, second: 480, "update": 480}


def test_a_thread_that_launches_alongside_the_main_one_keeps_its_own_work(load):
    export = Export().range("serve", 1, 3000)
    for at in range(10, 2900, 20):
        export.launch("k", at, (at + 6, at + 8)).launch("k", at + 9, (at + 15, at + 18), tid=7)
    assert micros(load(export), "device_ns", by="scope") == {"serve": 290, "[outside scopes]": 435}


def test_a_device_is_named_through_the_processs_own_numbering(load):
    export = waiting_export()
    export.tables["TARGET_INFO_GPU"] = [{"id": 0, "name": "display"}, {"id": 1, "name": "H100"}]
    export.tables["TARGET_INFO_CUDA_DEVICE"] = [{"gpuId": 1, "cudaId": 0, "pid": 100}]
    assert load(export).to_dict()["metadata"]["devices"] == ["H100"]


def test_the_environment_reaches_no_output(load, tmp_path):
    export, secret = waiting_export(), "hunter2"
    export.tables["ProcessStreams"] = [{"contentId": export.string(f"TOKEN={secret}")}]
    for table in ("META_DATA_CAPTURE", "TARGET_INFO_SYSTEM_ENV", "META_DATA_EXPORT"):
        export.tables[table] = [{"name": "PROCESS_0:ENVIRONMENT_VARIABLE", "value": secret}]
    export.tables["ThreadNames"] = [{"nameId": export.string(secret), "globalTid": 5}]
    profile = load(export)
    for name in ("a.json", "a.html", "a.trace.json", "a.truelap"):
        profile.save(tmp_path / name)
        assert secret.encode() not in (tmp_path / name).read_bytes()
    with zipfile.ZipFile(tmp_path / "a.truelap") as saved:
        for name in filter(lambda it: it.endswith(".parquet"), saved.namelist()):
            assert secret not in pl.read_parquet(saved.read(name)).write_json()


def test_an_empty_capture_says_how_to_record(load):
    assert "nsys profile --trace=cuda,nvtx" in load(Export()).to_dict()["notes"][0]["message"]


def test_other_databases_and_damaged_ones_are_refused(tmp_path):
    with pytest.raises(truelap.TruelapError, match="neither Nsight Systems nor rocprofv3"):
        truelap.load(write_tables(tmp_path / "other.db", {"runs": [{"id": 1}]}))
    path = waiting_export().write(tmp_path / "cut.sqlite")
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(truelap.TruelapError, match=r"cut\.sqlite: is a damaged or cut-off SQLite"):
        truelap.load(path)


@pytest.fixture
def report(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    (path := tmp_path / "my run.nsys-rep").write_bytes(b"NVIDIA Tegra Profiler Report 1\n")
    return path


def test_without_nsys_a_report_gives_the_command_or_yields_to_its_export(report):
    with pytest.raises(
        truelap.TruelapError, match=r"`nsys export --type sqlite '.*my run\.nsys-rep'`"
    ):
        truelap.load(report)
    waiting_export().write(report.with_suffix(".sqlite"))
    assert "unreadable" not in note_kinds(truelap.load(report.parent))


@pytest.mark.skipif(os.name != "posix", reason="the stand-in for nsys is a script")
def test_nsys_exports_a_report_out_of_the_users_way(report, tmp_path):
    export, nsys = waiting_export().write(tmp_path / "export"), tmp_path / "nsys"
    copy = f"shutil.copy({str(export)!r}, sys.argv[sys.argv.index('--output') + 1])"
    nsys.write_text(f"#!{sys.executable}\nimport shutil, sys\n{copy}")
    nsys.chmod(0o755)
    assert micros(truelap.load(report), by="kernel") == {"gemm": 900}
    assert not list(tmp_path.glob("*.sqlite"))
    nsys.write_text(f"#!{sys.executable}\nraise SystemExit('Version 2030 is too new')")
    with pytest.raises(truelap.TruelapError, match="failed on it: Version 2030 is too new"):
        truelap.load(report)


@pytest.mark.parametrize(("step", "count"), [("step", 4), (None, 0)])
def test_with_ranges_alone_a_step_must_fill_most_of_the_time(load, step, count):
    export = Export()
    for at in range(1000, 5000, 1000):
        export.range("forward", at + 1, at + 800)
        export.range("optimizer.step", at + 800, at + 900)
        if step:
            export.range(step, at, at + 950)
    assert load(export).steps()["name"].to_list() == [step] * count


def test_a_program_with_no_operators_is_not_said_to_be_python(load):
    export = Export()
    for at in (1000, 9000):
        export.launch("k", at, (at + 6, at + 16))
    report = load(export).render()
    assert "[host code]" in report
    assert "Python" not in report
