"""Trains a small JAX model with Optax and dropout, and resumes it exactly.

JAX makes new arrays in each step, so the state lives in a dict that the loop updates."""

from typing import Any

import jax
import jax.numpy as jnp
import optax

import trainhooks

optimizer = optax.adamw(optax.cosine_decay_schedule(0.02, 200))


def loss_of(weights: dict[str, jax.Array], key: jax.Array) -> jax.Array:
    data_key, dropout_key = jax.random.split(key)
    inputs = jax.random.normal(data_key, (64, 2))
    hidden = jax.nn.relu(inputs @ weights["first"])
    hidden *= jax.random.bernoulli(dropout_key, 0.9, hidden.shape) / 0.9
    return jnp.square(hidden @ weights["second"] - jnp.abs(inputs).sum(1)).mean()


@jax.jit(donate_argnums=0)
def train_step(state: dict[str, Any]) -> tuple[dict[str, Any], jax.Array]:
    key, step_key = jax.random.split(state["key"])
    loss, gradients = jax.value_and_grad(loss_of)(state["weights"], step_key)
    updates, moments = optimizer.update(gradients, state["moments"], state["weights"])
    weights = optax.apply_updates(state["weights"], updates)
    return {"weights": weights, "moments": moments, "key": key}, loss


def main() -> None:
    key, first_key = jax.random.split(jax.random.key(0))
    weights = {"first": jax.random.normal(first_key, (2, 32)), "second": jnp.zeros(32)}
    state = {"weights": weights, "moments": optimizer.init(weights), "key": key}
    with trainhooks.Run("runs/optax", max_steps=200, batch_size=64, seed=0) as run:
        run.keep(state=state)
        for _ in run:
            updated, loss = train_step(state)
            state.update(updated)
            run.log(loss=loss)


if __name__ == "__main__":
    main()
