"""A JAX loop that knows nothing of sidetrace, and reads its loss at every step.

sidetrace run -- python examples/train_jax.py
sidetrace capture --steps 20
"""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

Weights = tuple[jax.Array, jax.Array]


def loss_of(weights: Weights, batch: jax.Array) -> jax.Array:
    return jnp.mean((jnp.tanh(batch @ weights[0]) @ weights[1] - batch) ** 2)


@jax.jit
def train_step(weights: Weights, batch: jax.Array) -> tuple[Weights, jax.Array]:
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda w, g: w - 0.01 * g, weights, gradients), loss


def main() -> None:
    random = np.random.default_rng(0)
    weights = (jnp.eye(512), jnp.eye(512))
    for step in itertools.count():
        batch = random.standard_normal((512, 512), np.float32)
        weights, loss = train_step(weights, batch)
        latest = float(loss)
        if step % 1000 == 0:
            print(f"step {step}: loss {latest:.4f}", flush=True)


if __name__ == "__main__":
    main()
