"""Times work on a PrivateUse1 back end. It has its own process, since one cannot be removed."""

import ctypes
import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from torch.utils import backend_registration

from truelap import Clock

root, library = Path(torch.__file__).parent, Path(sys.argv[1]) / "device.so"
flags = ["-std=c++20", "-shared", "-fPIC", f"-I{root}/include", f"-L{root}/lib", "-lc10"]
subprocess.run(["g++", Path(__file__).with_suffix(".cpp"), *flags, "-o", library], check=True)

queues, events, waits = [ThreadPoolExecutor(1), ThreadPoolExecutor(1)], [None], []


@ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_char_p, ctypes.c_long)
def answer(what, number):
    if what == b"drain":
        waits.append(number)
        return queues[number].submit(float).result()
    if what == b"record":
        events.append(queues[number].submit(time.perf_counter))
        return len(events) - 1
    return events[number].done() if what == b"query" else events[number].result()


class Backend(backend_registration._DummyBackendModule):
    awake = False

    def is_initialized(self):
        return self.awake

    def device_count(self):
        return 2

    def work(self, index):
        self.awake = True
        queues[index].submit(time.sleep, 0.2)


backend, seen = Backend(), {}
backend_registration._setup_privateuseone_for_python_backend("queue", backend)
ctypes.CDLL(str(library)).install(answer)

with Clock(gpu=True) as clock:
    seen["waits_while_asleep"] = len(waits)
    backend.work(1)
seen["on_other_device"] = clock.duration

backend.work(0)
with clock:
    pass
seen |= {"waited": clock.waited, "tiny": clock.duration}

waits.clear()
backend.work(0)
with Clock(gpu=True, mode="events") as clock:
    backend.work(0)
print(json.dumps(seen | {"waits_with_events": len(waits), "device": clock.device_duration}))
