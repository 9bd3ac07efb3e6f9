"""`truelap report` on 64 and 640 ranks, copied from a real job of eight."""

import gzip
import re

from harness import SCRATCH, SHARED, TRUELAP, Targets, require_shared, side_by_side


def job(ranks):
    folder = SCRATCH / f"ranks-{ranks}"
    folder.mkdir(parents=True, exist_ok=True)
    real = [gzip.decompress(it.read_bytes()) for it in sorted(SHARED.glob("traces/param/dlrm*/*"))]
    for rank in range(ranks):
        if not (path := folder / f"rank-{rank}.json.gz").exists():
            text = re.sub(rb'"rank": \d+', b'"rank": %d' % rank, real[rank % len(real)], count=1)
            path.write_bytes(gzip.compress(text, compresslevel=6))
    return folder


require_shared()
# 64 of these are small enough to be read in one process. From 128 on, workers' memory counts too.
commands = {f"{ranks} ranks": [*TRUELAP, "report", job(ranks)] for ranks in (64, 128, 640)}
few, some, many = side_by_side(commands, rounds=3).values()

targets = Targets()
targets.at_most("time for ten times the ranks", many.seconds / few.seconds, 12)
targets.at_most("memory for 640 ranks, over 128", many.megabytes / some.megabytes, 1.5)
targets.finish()
