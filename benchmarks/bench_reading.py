"""`truelap report` on a 260 MB trace, against only parsing it."""

import sys

from harness import TRUELAP, Targets, big_trace, side_by_side

trace = big_trace()
ours, parsing = side_by_side(
    {
        "truelap report": [*TRUELAP, "report", trace],
        "json.load": [
            sys.executable,
            "-c",
            "import json, sys; json.load(open(sys.argv[1]))",
            trace,
        ],
    }
).values()

targets = Targets()
targets.at_most("time, over json.load's", ours.seconds / parsing.seconds, 1)
targets.at_most("memory in MB", ours.megabytes, 500)
targets.finish()
