"""Finds the edges by which the device holds up the host: blocking calls, and the launch queue.

A synchronize that found the device idle still gets its edge, since a faster host would wait there.
"""

from collections.abc import Iterator

import numpy as np

from truelap.analysis.core.attribution import Attribution
from truelap.analysis.core.clock_offsets import SKEW_NS
from truelap.analysis.core.streams import LONG_AGO
from truelap.analysis.core.timeline import Timeline
from truelap.analysis.replay.device_lanes import DeviceLanes
from truelap.analysis.replay.links import Links, Why, end_key
from truelap.base.intervals import NONE, IntervalSet, Ints, Mask
from truelap.model.kinds import DISPATCH, Kind

_USUAL_DEPTH = 1024
_MIN_DEPTH = 8
_MIN_HELD_LAUNCHES = 4
_CHECKS_A_QUEUE = 32
_MAX_CHECKS = 2_000


def blocking_links(attribution: Attribution, lanes: DeviceLanes) -> Iterator[Links]:
    """Yield the edges from work to the calls that wait for it.

    A call is idle until the last of that work ends. The rest of it is the host's own time.
    """
    timeline, blocking = attribution.timeline, attribution.blocking
    inline = _run_inline(timeline, lanes)
    span = np.append(blocking.span, lanes.call[inline])
    began = np.append(blocking.start, timeline.start[lanes.call[inline]])
    returned = np.append(blocking.end, timeline.end[lanes.call[inline]])
    track = timeline.track[span]
    start, end = timeline.in_part(began, track), timeline.in_part(returned, track)

    call, piece = _would_wait_for(attribution, lanes, start[: len(blocking.span)])
    had_ended = lanes.end[piece] <= end[call] + SKEW_NS
    call = np.append(np.arange(len(span)), call[had_ended])
    piece = np.concatenate([lanes.piece[blocking.released_by], inline, piece[had_ended]])
    call, piece = call[piece != NONE], piece[piece != NONE]
    resumed = start.copy()
    np.maximum.at(resumed, call, np.minimum(lanes.end[piece], end[call]))
    possible = lanes.launched[piece] < resumed[call]
    possible &= timeline.part[lanes.track[piece]] == timeline.part[track[call]]
    call, piece = call[possible], piece[possible]

    key = timeline.on_track(resumed, track)
    must_wait = np.append(_held_by_queue(attribution), np.ones(len(inline), bool))
    for why, chosen in ((Why.HOLD, must_wait), (Why.WAIT, ~must_wait)):
        calls, pieces = call[chosen[call]], piece[chosen[call]]
        skew = np.minimum(resumed[calls] - lanes.end[pieces], 0)
        yield Links(
            why, end_key(pieces), key[calls], skew, IntervalSet.of(began[calls], key[calls])
        )


def queue_links(attribution: Attribution, lanes: DeviceLanes, issued: Ints) -> Links:
    """Return the edges that keep the host from running further ahead than the queue is deep.

    The depth is the most launches that were ever in flight, if the queue was seen to fill. Checking
    a deep queue every few launches is close enough, and keeps the graph small.
    """
    timeline = attribution.timeline
    last = _last_of_each_launch(lanes)
    call, by_end = lanes.call[last], last[np.argsort(lanes.end[last], kind="stable")]
    track, began, sent = timeline.track[call], timeline.start[call], issued[last]
    ended = np.searchsorted(lanes.end[by_end], timeline.in_part(sent, track), "right")
    in_flight = np.arange(1, len(last) + 1) - ended
    held = _held_launches(attribution, call, in_flight)
    depth = int(in_flight.max()) if held.any() else _USUAL_DEPTH
    # Behind short kernels, a full queue holds each launch too briefly to count as blocking.
    latest_end = timeline.on_track(lanes.end[by_end[ended - 1]], track)
    room = np.where(held, latest_end.clip(began, sent), began)
    stride = max(depth // _CHECKS_A_QUEUE, len(last) // _MAX_CHECKS, 1)
    checked = np.arange(depth, len(last), stride)
    checked = checked[
        timeline.part[lanes.track[by_end[checked - depth]]] == timeline.part[track[checked]]
    ]
    awaited = by_end[checked - depth]
    had_room = timeline.on_track(lanes.end[awaited], track[checked]).clip(
        room[checked], sent[checked]
    )
    return Links(Why.HOLD, end_key(awaited), had_room, 0, IntervalSet.of(began[held], room[held]))


def _held_launches(attribution: Attribution, call: Ints, in_flight: Ints) -> Mask:
    """Return the launches that found the queue full, or none if it is not clear that it filled.

    It did if launches were slow far more often when the most were in flight.
    """
    most = int(in_flight.max(initial=0))
    if most < _MIN_DEPTH:
        return np.zeros(len(call), bool)
    is_full = in_flight >= most - most // _CHECKS_A_QUEUE
    if most >= _USUAL_DEPTH:
        return is_full
    length = attribution.timeline.lengths(call)
    is_slow = length > 2 * np.median(length[~is_full])
    is_telling = is_slow[is_full].mean() > 4 * is_slow[~is_full].mean()
    held: Mask = is_full & is_telling & (is_slow[is_full].sum() >= _MIN_HELD_LAUNCHES)
    return held


def _held_by_queue(attribution: Attribution) -> Mask:
    """Return which blocking calls waited for room in the queue, and not for a result."""
    timeline, blocking = attribution.timeline, attribution.blocking
    kind = timeline.kind[blocking.span]
    is_launch = (kind != Kind.COPY) & timeline.has_work(blocking.span)
    held: Mask = is_launch | (blocking.queue_was_full & (kind != Kind.SYNC))
    return held


def _would_wait_for(attribution: Attribution, lanes: DeviceLanes, start: Ints) -> tuple[Ints, Ints]:
    """Return pairs of a synchronize, by position in `Blocking`, and work that it may depend on.

    That is the last work launched, or the last on every stream for a synchronize of the device.
    An event is taken to be the last that was recorded.
    """
    timeline, span = attribution.timeline, attribution.blocking.span
    recorded = attribution.streams.recorded_targets.drop_nulls("work")["call"].to_numpy()
    syncs = np.setdiff1d(span[timeline.kind[span] == Kind.SYNC], recorded)
    syncs = np.setdiff1d(syncs, timeline.named(syncs, f"^{DISPATCH}$"))
    events = np.searchsorted(span, timeline.named(syncs, "Event"))
    if len(events):
        records = timeline.named(timeline.rows(Kind.RUNTIME), "EventRecord")
        times = np.append(LONG_AGO, np.sort(timeline.times_in_part(records)[0]))
        start = start.copy()
        start[events] = times[np.searchsorted(times, start[events], "right") - 1]
    wide = np.searchsorted(span, timeline.named(syncs, "Device|Ctx"))
    order = lanes.in_launch_order
    idle = np.searchsorted(span, syncs)
    idle = idle[attribution.blocking.released_by[idle] == NONE]
    calls, pieces = [idle], [lanes.last_launched(start[idle], order)]
    for lane in np.unique(lanes.lane) if len(wide) else ():
        last = lanes.last_launched(start[wide], order[lanes.lane[order] == lane])
        is_new = np.diff(last, prepend=NONE) != 0
        calls.append(wide[is_new])
        pieces.append(last[is_new])
    call, piece = np.concatenate(calls), np.concatenate(pieces)
    return call[piece != NONE], piece[piece != NONE]


def _last_of_each_launch(lanes: DeviceLanes) -> Ints:
    """Return the last piece to end of each launch, in launch order."""
    order = lanes.in_launch_order
    order = order[np.lexsort((lanes.end[order], lanes.call[order], lanes.launched[order]))]
    last: Ints = order[np.diff(lanes.call[order], append=NONE) != 0]
    return last


def _run_inline(timeline: Timeline, lanes: DeviceLanes) -> Ints:
    """Return the last piece of each program that JAX ran on the CPU before its launch returned."""
    if not lanes.in_pool.any():
        return np.zeros(0, np.int64)
    last = _last_of_each_launch(lanes)
    last = last[lanes.in_pool[last] & (timeline.kind[lanes.call[last]] == Kind.LAUNCH)]
    inline: Ints = last[lanes.end[last] <= timeline.times_in_part(lanes.call[last])[1]]
    return inline
