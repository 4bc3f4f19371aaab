"""A capture of JAX, whose kernels come from XLA's own tracer."""

import importlib.util
import json
import os
from pathlib import Path

import sidetrace


def capture():
    import jax

    if jax.default_backend() != "gpu":
        return None

    @jax.jit
    def train_step(weights, batch):
        return weights - jax.grad(lambda w: jax.numpy.tanh(batch @ w).sum())(weights)

    weights = batch = jax.numpy.ones((1024, 1024))
    train_step(weights, batch).block_until_ready()
    with sidetrace.record(output="0.json") as recording:
        for _ in range(3):
            weights = train_step(weights, batch).block_until_ready()
    return recording.wait().outcome


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    Path("result.json").write_text(json.dumps(importlib.util.find_spec("jax") and capture()))
