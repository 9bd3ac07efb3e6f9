"""The machinery under laps and clocks. It needs only the standard library.

With no device in use, no profile running and no overlap, a lap or a clock takes its fast path: two
readings of the host's clock. Otherwise it makes a `Call`, which takes the slow path:

    Lap, Clock ─► Call ─► Stopwatch ─► Reading ─► the lap tree's Tally, or the clock's store
                   └─► watchers (a running profile)
"""
