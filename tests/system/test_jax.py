"""JAX, always in a process of its own, since it can't be forked."""

import sys

import pytest
from jobs import ROOT

pytestmark = pytest.mark.frameworks

VARIABLES = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": 2}


def test_the_optax_example_resumes_exactly(job, twin):
    command = [sys.executable, ROOT / "examples/optax_mlp.py"]
    twin.spawn(command, env=VARIABLES).wait(0)
    job.spawn(command, env=VARIABLES, stop_at=77).wait(75)
    job.spawn(command, env=VARIABLES).wait(0)
    job.assert_same_as(twin)
    assert job.curve("loss")[-1][1] < 0.1 * job.curve("loss")[0][1]


TREES = """
import dataclasses, jax, jax.numpy as jnp, pytest, trainhooks

@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TrainState:
    weights: dict
    apply: object = dataclasses.field(metadata={"static": True})

rows = jax.NamedSharding(jax.make_mesh((2,), ("rows",)), jax.P("rows"))

def build(seed, width=4):
    return {
        "train": TrainState({"w": jax.device_put(jnp.full(width, seed, jnp.bfloat16), rows)}, abs),
        "keys": (jax.random.key(seed, impl="rbg"), jax.random.PRNGKey(seed)),
        "weak": jnp.asarray(seed / 2),
    }

def launch(state):
    with trainhooks.Run(run_folder, max_steps=1) as run:
        run.keep(state=state)
        list(run)
    return state

saved, restored = launch(build(1)), launch(build(2))
assert repr(saved) == repr(restored) and restored["weak"].weak_type
assert restored["train"].weights["w"].sharding == rows and not restored["weak"].committed
assert trainhooks.load_weights(run_folder, "state")["train"]["weights/w"].tolist() == [1] * 4
with pytest.raises(trainhooks.Error, match='"state/train/weights/w" is BF16 .4. in the checkpoint'):
    launch(build(1, width=6))
for bare in (jnp.ones(2), saved["train"]):
    with pytest.raises(trainhooks.Error, match="keep it in a dict"):
        launch(bare)
"""


def test_keys_types_shardings_and_frozen_trees_come_back(job):
    program = f"run_folder = {str(job.folder)!r}{TREES}"
    job.spawn([sys.executable, "-c", program], env=VARIABLES, dir="").wait(0)
