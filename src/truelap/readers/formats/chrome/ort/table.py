"""The runtime's events as one flat table, with each node's name, parent and run."""

from collections import Counter

import msgspec
import numpy as np
import polars as pl

from truelap.base.intervals import NONE, Ints, Mask, Nest, sum_by
from truelap.model.onnx.sessions import FACTS_EVENT, HAS_A_BODY, Facts
from truelap.model.recording import interned
from truelap.readers.events import Events, ThreadAxis
from truelap.readers.json.batch import ABSENT, Wanted

_TEXTS = ("op_name", "provider", "input_type_shape", "output_type_shape")
_DEVICE_TEXTS = ("parent_name", "stream", "shapes", "cache_key")
_NUMBERS = (
    *("activation_size", "parameter_size", "output_size"),
    *("mem_bytes_in_use", "mem_bytes_requested_in_use", "mem_in_use_peak", "mem_arena_held"),
    *("mem_in_use_delta", "mem_requested_in_use_delta", "mem_arena_held_delta"),
    *(f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz"),
)
WANTED = Wanted(
    numbers={"node_index": ["node_index", "graph_index"], **{key: [key] for key in _NUMBERS}},
    texts={key: [key] for key in (*_TEXTS, *_DEVICE_TEXTS, "facts")},
)

IS_NODE = (pl.col("category") == "Node") & pl.col("node").is_not_null()
IS_RUN = (pl.col("category") == "Session") & (pl.col("name") == "model_run")
IS_CREATION = pl.col("name").is_in(
    ["model_loading_uri", "model_loading_array", "model_loading_proto", "session_initialization"]
)
IS_WORK = (pl.col("category") == "Kernel") | (
    # WebGPU files its kernels under `Api`, where ROCm files the host's calls.
    (pl.col("category") == "Api") & (pl.col("shapes").is_not_null() | (pl.col("pid") == "-1"))
)

_KERNEL_TIME = "_kernel_time"
_FENCES = ("_fence_before", "_fence_after")


def facts_of(events: Events) -> Facts:
    """What truelap added to the profile, if it was truelap that asked for it."""
    for text in events["facts"][events.named(lambda name: name == FACTS_EVENT)]:
        try:
            return msgspec.json.decode(events.texts[text], type=Facts)
        except (msgspec.DecodeError, IndexError):
            break
    return Facts()


def event_table(events: Events, facts: Facts) -> pl.DataFrame:
    """A row for each event, in the file's order. `self_ns` is a node's time less its body's."""
    axis, label = ThreadAxis(events), events["label"]
    is_node = events.by_label(lambda cat, name: cat == "Node" and not name.endswith(_FENCES)) > 0
    parent = _parents(events, axis, is_node)
    names, node = _node_names(events, is_node, parent)
    length = events["end"] - events["start"]
    in_body = sum_by(parent[parent != NONE], length[parent != NONE], len(events))
    table = pl.DataFrame(
        {
            "row": np.arange(len(events)),
            "thread": events["thread"],
            "category": interned([category for _, category, _ in events.labels], label),
            "name": interned([name for _, _, name in events.labels], label),
            "pid": interned([pid for pid, _ in events.threads], events["thread"]),
            "tid": interned([tid for _, tid in events.threads], events["thread"]),
            "start_ns": events["start"],
            "end_ns": events["end"],
            "duration_ns": length,
            "self_ns": np.where(is_node, np.maximum(length - in_body, 0), ABSENT),
            "run": _runs(events, axis),
            "node": interned(names, node),
            "parent": interned(names, np.append(node, NONE)[parent]),
            **{key: interned(events.texts, events[key]) for key in WANTED.texts},
            **{key: np.asarray(events[key]) for key in WANTED.numbers},
        }
    )
    numbers = ("self_ns", "run", *WANTED.numbers)
    return table.filter(pl.col("name") != FACTS_EVENT).with_columns(
        *(pl.when(pl.col(key) != ABSENT).then(key) for key in numbers),
        op_name=pl.coalesce("op_name", "node"),
        model=pl.lit(facts.model, pl.Categorical),
    )


def _parents(events: Events, axis: ThreadAxis, is_node: Mask) -> Ints:
    """The Loop, If or Scan in whose body each node ran."""
    controls = [place for place, text in enumerate(events.texts) if text in HAS_A_BODY]
    is_control = is_node & np.isin(events["op_name"], controls)
    nest, parent = axis.nest(np.flatnonzero(is_control)), np.full(len(events), NONE)
    # Times are cut to whole microseconds, so a body's last node can seem to end too late.
    plain = np.flatnonzero(is_node & ~is_control)
    parent[plain] = nest.at(axis.start[plain])
    parent[axis.in_order(np.flatnonzero(is_control))] = nest.parents()
    return parent


def _node_names(events: Events, is_node: Mask, parent: Ints) -> tuple[list[str], Ints]:
    """A name that recurs in several graphs is given its path: `Loop_1/MatMul_0`."""
    own = [name.removesuffix(_KERNEL_TIME) for _, _, name in events.labels]
    paths: list[tuple[str, ...]] = []
    node = np.full(len(events) + 1, NONE)
    level = np.flatnonzero(is_node & (parent == NONE))
    while len(level):
        key = (node[parent[level]] + 1) * len(own) + events["label"][level]
        keys, place = np.unique(key, return_inverse=True)
        node[level] = len(paths) + place
        for above, label in (divmod(each, len(own)) for each in keys.tolist()):
            paths.append((*(paths[above - 1] if above else ()), own[label]))
        level = np.flatnonzero(np.isin(parent, level))
    uses = Counter(path[-1] for path in paths)
    return ["/".join(path) if uses[path[-1]] > 1 else path[-1] for path in paths], node[:-1]


def _runs(events: Events, axis: ThreadAxis) -> Ints:
    """The number of the run that each event is part of."""
    start, end = events["start"], events["end"]
    runs = np.flatnonzero(events.named(lambda name: name == "model_run"))
    runs = runs[np.lexsort((-end[runs], start[runs]))]
    found = axis.nest(runs).around(axis.start, axis.start)
    # The parallel executor runs nodes on threads of its own.
    loose = np.flatnonzero((found == NONE) & ~np.isin(axis.thread, axis.thread[runs]))
    found[loose] = Nest(start, end, runs).at(start[loose])
    found[runs] = runs
    number = np.full(len(events) + 1, ABSENT)
    number[runs] = np.arange(len(runs))
    return number[found]
