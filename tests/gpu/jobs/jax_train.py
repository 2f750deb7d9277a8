"""A JAX training loop."""

import os

import loop

os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"

import jax
from jax import numpy as jnp

assert jax.default_backend() == "gpu"
keys = jax.random.split(jax.random.key(0), 5)
inputs = jax.random.normal(keys[0], (8192, 2048))
state = [jax.random.normal(key, (2048, 2048)) / 45 for key in keys[1:]], jnp.int32(0)


def loss(weights):
    x = inputs
    for weight in weights:
        x = jax.nn.gelu(x @ weight)
    return jnp.mean((x - inputs) ** 2)


@jax.jit
def update(weights, count):
    return [w - 0.01 * g for w, g in zip(weights, jax.grad(loss)(weights), strict=True)], count + 1


def step():
    global state
    state = jax.block_until_ready(update(*state))


def check(steps):
    assert int(state[1]) == steps
    assert jnp.isfinite(loss(state[0]))


loop.run(step, check)
