"""One run in each of rocprofv3's formats: `metrics` waits for a copy and a kernel on GPU 1."""

import csv
import json

import pytest

import truelap
from support.nsys import write_tables
from support.traces import assert_balanced, micros, note_kinds

T0, PID = 1550151853000000, 908
GEMM, UPLOAD = "gemm(float*, int)", "MEMORY_COPY_HOST_TO_DEVICE"
CALLS = [
    ("hipMemcpyAsync", 2, 1, 4),
    ("hipLaunchKernel", 3, 12, 17),
    ("hipStreamSynchronize", 5, 100, 1000),
]
RANGES = [("model", 1, 0, 20), ("metrics", 4, 100, 1000), ("a mark", 6, 1000, 1000)]


def times(start, end, keys):
    return dict(zip(keys, (T0 + 1000 * start, T0 + 1000 * end), strict=True))


def write_csv(folder, prefix="908", **dialect):
    def row(link, start, end, **more):
        return more | {
            "Correlation_Id": link,
            **times(start, end, ("Start_Timestamp", "End_Timestamp")),
        }

    def host(domain, events):
        return [
            row(*at, Domain=domain, Function=name, Process_Id=PID, Thread_Id=PID)
            for name, *at in events
        ]

    agents = {"Source_Agent_Id": "Agent 0", "Destination_Agent_Id": "Agent 2"}
    tables = {
        "kernel_trace": [
            row(3, 20, 1000, Agent_Id="Agent 2", Queue_Id=1, Stream_Id=0, Kernel_Name=GEMM)
        ],
        "memory_copy_trace": [row(2, 5, 15, Direction=UPLOAD, Stream_Id=0, **agents)],
        "hip_api_trace": host("HIP_RUNTIME_API_EXT", CALLS),
        "marker_api_trace": host("MARKER_CORE_RANGE_API", RANGES),
        "agent_info": [
            {"Logical_Node_Id": node, "Agent_Type": kind, "Product_Name": name}
            for node, (kind, name) in enumerate(
                [("CPU", "EPYC"), ("GPU", "MI210"), ("GPU", "MI300X")]
            )
        ],
    }
    for name, rows in tables.items():
        with (folder / f"{prefix}_{name}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows[0], **{"quoting": csv.QUOTE_NONNUMERIC, **dialect})
            writer.writeheader()
            writer.writerows(rows)


def write_json(folder):
    def row(link, start, end, **more):
        when = times(start, end, ("start_timestamp", "end_timestamp"))
        return {
            "thread_id": PID,
            "correlation_id": {"internal": link, "external": 0},
            **when,
            **more,
        }

    cpu, gpu, stream = {"handle": 70}, {"handle": 72}, {"stream_id": {"handle": 0}}
    dispatch = {"agent_id": gpu, "queue_id": {"handle": 1}, "kernel_id": 9}
    process = {
        "metadata": {"pid": PID, "command": ["train", "--token=hunter2"]},
        "agents": [
            {"id": cpu, "gpu_index": -1},
            {"id": gpu, "gpu_index": 1, "product_name": "MI300X"},
        ],
        "kernel_symbols": [
            {"kernel_id": 9, "kernel_name": "_Z4gemm.kd", "formatted_kernel_name": GEMM}
        ],
        "strings": {
            "buffer_records": [
                {"kind": "HIP_RUNTIME_API", "operations": [name for name, *_ in CALLS]},
                {"kind": "MEMORY_COPY", "operations": ["MEMORY_COPY_NONE", UPLOAD]},
            ],
            "marker_api": [{"key": link, "value": name} for name, link, *_ in RANGES],
        },
        "buffer_records": {
            "kernel_dispatch": [row(3, 20, 1000, dispatch_info=dispatch, **stream)],
            "memory_copy": [
                row(2, 5, 15, kind=1, operation=1, src_agent_id=cpu, dst_agent_id=gpu, **stream)
            ],
            "hip_api": [row(*at, kind=0, operation=n) for n, (_, *at) in enumerate(CALLS)],
            "marker_api": [row(*at) for _, *at in RANGES],
        },
    }
    (folder / "908_results.json").write_text(json.dumps({"rocprofiler-sdk-tool": [process]}))


def write_rocpd(folder):
    def row(name, link, start, end, **more):
        ids = {"pid": PID, "tid": PID, "stack_id": link, "corr_id": 0}
        return {"name": name, **ids, **times(start, end, ("start", "end")), **more}

    regions = [row(*call, category="HIP_RUNTIME_API_EXT", extdata="{}") for call in CALLS]
    regions += [
        row(
            "roctxThreadRangeA",
            *at,
            category="MARKER_CORE_RANGE_API",
            extdata=json.dumps({"message": name}),
        )
        for name, *at in RANGES
    ]
    ends = {"src_agent_type_index": 0, "dst_agent_type_index": 1}
    tables = {
        "regions": [*regions, row("hsa_signal_wait", 7, 101, 999, category="HSA_CORE_API")],
        "kernels": [row(GEMM, 3, 20, 1000, stream_id=0, agent_abs_index=2, agent_type_index=1)],
        "memory_copies": [row(UPLOAD, 2, 5, 15, stream_id=0, **ends)],
        "rocpd_info_agent": [
            {"type": "GPU", "type_index": 1, "product_name": "MI300X"},
            {"type": "CPU", "type_index": 1, "product_name": "EPYC"},
        ],
        "rocpd_info_process": [{"pid": PID, "environment": "TOKEN=hunter2"}],
    }
    write_tables(folder / "908_results.db", tables)


@pytest.mark.parametrize(
    "writers",
    [
        [write_csv],
        [lambda folder: write_csv(folder, quoting=csv.QUOTE_ALL, delimiter=";")],
        [write_json],
        [write_rocpd],
        [write_csv, write_json, write_rocpd],
    ],
)
def test_every_format_gives_the_same_run_once(tmp_path, writers):
    for write in writers:
        write(tmp_path)
    profile = truelap.load(tmp_path)
    data = profile.to_dict()
    assert micros(profile, by="scope") == {"model": 920, "[outside scopes]": 80}
    assert micros(profile, "device_ns", by="kernel") == {GEMM: 980, "Memcpy HtoD": 10}
    assert [(it["device"], it["name"], it["busy_ns"]) for it in data["devices"]] == [
        (1, "MI300X", 990_000)
    ]
    assert [(it["rank"], it["pid"]) for it in data["threads"]] == [(0, PID)]
    assert not {"unreadable", "skipped", "launch-not-recorded"} & set(note_kinds(profile))
    assert "hunter2" not in profile.render("json")
    assert_balanced(data)


def test_each_prefix_is_a_rank_in_a_folder_or_a_glob(tmp_path):
    for prefix in ("rank3", "rank5"):
        write_csv(tmp_path, prefix)
    for given in (tmp_path, tmp_path / "*.csv"):
        assert [it["rank"] for it in truelap.load(given).to_dict()["devices"]] == [3, 5]


def test_kernels_alone_say_what_is_missing(tmp_path):
    write_csv(tmp_path)
    profile = truelap.load(tmp_path / "908_kernel_trace.csv")
    assert profile.to_dict()["devices"][0]["busy_ns"] == 980_000
    assert note_kinds(profile) == ["no-calls", "launch-not-recorded"]


@pytest.mark.parametrize("lost", [8, 60])
def test_a_cut_row_is_left_out_with_a_note(tmp_path, lost):
    write_csv(tmp_path)
    calls = tmp_path / "908_hip_api_trace.csv"
    calls.write_bytes(calls.read_bytes()[:-lost])
    profile = truelap.load(tmp_path)
    assert {"skipped", "cut-off"} & set(note_kinds(profile))
    assert micros(profile, "waited_ns") == {}


def test_timestamps_that_a_spreadsheet_rounded_are_refused(tmp_path):
    write_csv(tmp_path)
    path = tmp_path / "908_kernel_trace.csv"
    path.write_text(path.read_text().replace(str(T0 + 20_000), "1.55015E+15"))
    with pytest.raises(truelap.TruelapError, match=r"'1.55015E\+15' for start_timestamp in row 2"):
        truelap.load(path)


def test_cut_json_is_refused(tmp_path):
    write_json(tmp_path)
    path = tmp_path / "908_results.json"
    path.write_bytes(path.read_bytes()[:-50])
    with pytest.raises(truelap.TruelapError, match="damaged or cut-off rocprofv3 file"):
        truelap.load(path)


def test_perfetto_output_is_refused_by_name(tmp_path):
    event = {
        "ph": "X",
        "cat": "kernel_dispatch",
        "name": GEMM,
        "ts": 1,
        "dur": 2,
        "pid": 1,
        "tid": 2,
    }
    (tmp_path / "a.json").write_text(json.dumps({"traceEvents": [event]}))
    (tmp_path / "a.pftrace").write_bytes(b"\n\x05\x10\x01")
    for name in ("a.json", "a.pftrace"):
        with pytest.raises(truelap.TruelapError, match=r"Perfetto.*--output-format json"):
            truelap.load(tmp_path / name)


@pytest.mark.parametrize("keeps_original", [False, True])
def test_a_table_under_a_copys_name_is_read_once(tmp_path, keeps_original):
    write_csv(tmp_path)
    kernels = tmp_path / "908_kernel_trace.csv"
    (tmp_path / "908_kernel_trace (1).csv").write_bytes(kernels.read_bytes())
    if not keeps_original:
        kernels.unlink()
    assert micros(truelap.load(tmp_path), by="scope") == {"model": 920, "[outside scopes]": 80}
    assert micros(truelap.load(tmp_path), "device_ns", by="kernel")[GEMM] == 980


def test_a_renamed_table_says_why_it_is_alone(tmp_path):
    write_csv(tmp_path)
    renamed = (tmp_path / "908_kernel_trace.csv").rename(tmp_path / "kernels.csv")
    assert "renamed" in note_kinds(truelap.load(renamed))


def test_ranges_do_not_hide_that_the_calls_are_missing(tmp_path):
    write_csv(tmp_path)
    (tmp_path / "908_hip_api_trace.csv").unlink()
    assert note_kinds(truelap.load(tmp_path)) == ["no-calls", "launch-not-recorded"]


def test_another_runs_table_under_a_copys_name_is_not_mixed_in(tmp_path):
    write_csv(tmp_path)
    later = (tmp_path / "908_kernel_trace.csv").read_text().replace("1550151853", "1550151953")
    (tmp_path / "908_kernel_trace (1).csv").write_text(later)
    profile = truelap.load(tmp_path)
    assert micros(profile, "device_ns", by="kernel")[GEMM] == 980
    assert "skipped" in note_kinds(profile)
