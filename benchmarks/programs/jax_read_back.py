"""A JAX loop whose host work cannot overlap the device's, until the read-back goes."""

import sys
import time

import jax
import jax.numpy as jnp

import truelap


@jax.jit
def update(weights):
    for _ in range(4):
        weights = jnp.tanh(weights @ weights)
    return weights, weights.sum()


weights, loss = jax.block_until_ready(update(jnp.full((600, 600), 0.001)))
for _ in range(40):
    time.sleep(0.012)
    weights, loss = update(weights)
    if sys.argv[1] == "before":
        float(loss)
    truelap.step()
loss.block_until_ready()
