import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import truelap
from support.programs import cli
from support.traces import US, Trace, assert_balanced, note_kinds

MS = 1000


def rank_trace(rank, lateness, *, clock=0, first_step=0, kernel="ncclKernel_AllReduce"):
    """Each step prepares, enters a collective `lateness(step)` ms late, and waits for its end."""
    trace = Trace(distributedInfo={"rank": rank})
    for step in range(first_step, 8):
        # Steps of uneven length, as real ones are, are what shows how two ranks line up.
        start = clock + (20 * step + step**2 % 7) * MS
        enters, ends = start + (1 + lateness(step)) * MS, start + 12 * MS
        trace.scope("prepare", start, enters - 20).launch("mm", start, (start + 10, start + MS))
        trace.launch("all_reduce", enters - 20, (enters, ends), name=kernel, stream=9)
        trace.sync("aten::item", enters, ends)
    return trace


def job(folder, ranks):
    for rank, trace in enumerate(ranks):
        trace.write(folder / f"{rank}.json")
    return folder


@pytest.fixture
def slow_rank_2(tmp_path):
    ranks = [
        rank_trace(0, lambda _: 0),
        rank_trace(1, lambda _: 1, clock=-3_000 * MS, first_step=2),
        rank_trace(2, lambda _: 9, clock=-50 * MS),
    ]
    return job(tmp_path, ranks)


def stragglers(profile):
    return profile.findings().filter(kind="straggler").to_dicts()


def test_the_straggler_is_found_whatever_the_clocks_say(slow_rank_2):
    profile = truelap.load(slow_rank_2)
    [found] = stragglers(profile)
    assert (found["rank"], found["cost_ns"]) == (2, 6 * 8 * MS * US)
    assert "On rank 0, aten::item seems to take 11.0 ms" in found["message"]
    assert "which rank 2 enters 9.00 ms later. Meanwhile rank 2 was in prepare" in found["message"]
    assert_balanced(profile.to_dict())


def test_ranks_that_take_turns_at_being_late_have_no_straggler(tmp_path):
    ranks = [rank_trace(rank, lambda step, rank=rank: 9 * (step % 2 == rank)) for rank in (0, 1)]
    assert stragglers(truelap.load(job(tmp_path, ranks))) == []


def test_compute_communication_overlap_and_idle_with_a_pattern(tmp_path):
    trace = Trace().launch("mm", 0, (10, 60)).launch("send", 10, (40, 100), name="talk", stream=8)
    profile = truelap.load(job(tmp_path, [trace, trace]), communication="^talk$")
    assert profile.ranks().rows() == [(rank, 100e3, 50e3, 60e3, 20e3, 10e3, 0) for rank in (0, 1)]
    with pytest.raises(truelap.TruelapError, match="not a regular expression"):
        truelap.load(tmp_path, communication="(")


def test_waiting_for_a_peer_is_told_from_moving_data(slow_rank_2):
    data = truelap.load(slow_rank_2).to_dict()
    assert [it["peer_wait_ns"] / 1e6 for it in data["ranks"]] == [6 * 9, 6 * 8, 0]
    [collective] = data["collectives"]
    assert (collective["name"], collective["peer_wait_ns"]) == ("all_reduce", 6 * 17e6)


def test_one_ranks_collectives_are_hidden_or_exposed_with_their_bandwidth():
    trace = Trace().launch("mm", 0, (10, 1500))
    size = {"In msg nelems": 10**6, "dtype": "Float", "Collective name": "_allgather_base"}
    link = trace.op("record_param_comms", 10, 20, **size).call("cudaLaunchKernel", 12, 18)
    data = trace.work(link, 1000, 3000, name="ncclDevKernel_AllGather", stream=8).load().to_dict()
    assert data["collectives"] == [
        {
            "name": "all_gather",
            "calls": 1,
            "time_ns": 2000 * US,
            "exposed_ns": 1500 * US,
            "hidden_ns": 500 * US,
            "peer_wait_ns": None,
            "bytes": 4 * 10**6,
            "bytes_per_second": 2 * 10**9,
        }
    ]
    assert [it["kind"] for it in data["findings"]] == ["communication"]


@pytest.mark.parametrize("unlabelled", [(), (0,), (3,), (3, 4)])
def test_a_collective_with_no_group_label_mispairs_nothing(tmp_path, unlabelled):
    ranks = [rank_trace(0, lambda _: 0), rank_trace(1, lambda step: step)]
    for rank, trace in enumerate(ranks):
        collectives = (it for it in trace.events if it["name"].startswith("nccl"))
        for step, event in enumerate(collectives):
            if not (rank and step in unlabelled):
                event["args"]["Process Group Ranks"] = "[0, 1]"
    waits = truelap.load(job(tmp_path, ranks)).ranks()["peer_wait_ns"]
    assert waits.to_list() == [sum(range(8)) * MS * US, 0]


def test_dlrms_wait_is_traced_to_rank_7(shared):
    [found] = stragglers(truelap.load(shared / "traces/param/dlrm_8rank"))
    assert found["rank"] == 7
    assert "On rank 1, aten::index seems to take 6.67 ms" in found["message"]
    assert "rank 7 enters 7.6" in found["message"]


def test_dlrms_transfer_is_a_sliver_of_its_communication(shared):
    ranks = truelap.load(shared / "traces/param/dlrm_8rank").ranks()
    assert ranks["peer_wait_ns"].sum() > 0.9 * ranks["communication_ns"].sum()


def test_every_way_of_reading_gives_the_same(slow_rank_2, tmp_path_factory, monkeypatch):
    (slow_rank_2 / "3.json").write_text("{}")
    in_memory = truelap.load(slow_rank_2)
    assert "unreadable" in note_kinds(in_memory)
    with ThreadPoolExecutor(2) as executor:
        on_threads = truelap.load(slow_rank_2, executor=executor)
    monkeypatch.setattr("truelap.api.load._MAX_BYTES_AT_ONCE", 0)
    in_processes = truelap.load(slow_rank_2)
    saved = tmp_path_factory.mktemp("out") / "all.truelap"
    in_processes.save(saved)
    for other in (on_threads, in_processes, truelap.load(saved)):
        assert other.to_dict(by="kernel") == in_memory.to_dict(by="kernel")


def test_on_a_dask_cluster_also_when_a_worker_is_killed(slow_rank_2):
    from distributed import Client, LocalCluster

    expected = truelap.load(slow_rank_2).to_dict()
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        done = cli("report", slow_rank_2, "--dask", cluster.scheduler_address, "--format", "json")
        assert json.loads(done.stdout) == expected

        # The worker that opens this pipe blocks in it, and is killed there.
        first = slow_rank_2 / "0.json"
        kept = first.rename(slow_rank_2 / "kept")
        os.mkfifo(first)
        killed = []

        def kill_the_reader():
            with first.open("wb"):
                kept.replace(first)
                while not (busy := [it for it, tasks in client.processing().items() if tasks]):
                    time.sleep(0.05)
                for pid in client.run(os.getpid, workers=busy).values():
                    os.kill(pid, signal.SIGKILL)
                    killed.append(pid)

        killer = threading.Thread(target=kill_the_reader, daemon=True)
        killer.start()
        profile = truelap.load(slow_rank_2, executor=client.get_executor(pure=False))
        killer.join()
        assert killed
        assert profile.to_dict() == expected


def test_a_long_start_up_does_not_hide_the_straggler_of_the_steps(tmp_path):
    ranks = [Trace(distributedInfo={"rank": rank}).op("imports", 0, 1000 * MS) for rank in (0, 1)]
    for trace, work in zip(ranks, (2 * MS, 8 * MS), strict=True):
        for at in range(1000 * MS, 1050 * MS, 10 * MS):
            trace.scope(f"ProfilerStep#{at}", at, at + 10 * MS).op("work", at, at + work)
            trace.scope("gloo:all_reduce", at + work, at + 9 * MS, tid=1)
    [found] = stragglers(truelap.load(job(tmp_path, ranks)))
    assert found["rank"] == 1
    assert "a step would go from 10.0 ms to 4.00 ms" in found["message"]
