"""A cheap call that looks slow. Run it with `truelap run examples/hidden_wait.py`.

JAX queues work and returns at once, on a CPU as on a GPU. So the timer around the big
function sees almost nothing, and the timer around reading one number takes the blame.
"""

import time

import jax
import jax.numpy as jnp


@jax.jit
def heavy_layers(x):
    for _ in range(4):
        x = jnp.tanh(x @ x)
    return x


x = jnp.full((1200, 1200), 0.001)
float(heavy_layers(x)[0, 0])

queueing = reading = 0.0
for _ in range(20):
    start = time.perf_counter()
    y = heavy_layers(x)
    queued = time.perf_counter()
    float(y[0, 0])
    queueing += queued - start
    reading += time.perf_counter() - queued

print(f"A plain timer says: heavy_layers {queueing * 1e3:.0f} ms, float() {reading * 1e3:.0f} ms\n")
