"""JAX with Orbax's CheckpointManager, which saves in the background."""

import sys
from pathlib import Path

import jax
import numpy
import orbax.checkpoint as ocp


@jax.jit
def train(state, step):
    rows = jax.random.normal(jax.random.key(step), (8, 4))
    slope = jax.grad(lambda weights: ((rows @ weights - rows.sum(1)) ** 2).mean())(state["weights"])
    momentum = 0.9 * state["momentum"] + slope
    return {"weights": state["weights"] - 0.01 * momentum, "momentum": momentum}


state = {"weights": jax.numpy.zeros(4), "momentum": jax.numpy.zeros(4)}
folder = Path(sys.argv[1] if sys.argv[1:] else "checkpoints").absolute()
options = ocp.CheckpointManagerOptions(save_interval_steps=10, max_to_keep=2)
with ocp.CheckpointManager(folder, options=options) as manager:
    done = manager.latest_step() or 0
    if done:
        state = manager.restore(done, args=ocp.args.StandardRestore(state))
    for step in range(done + 1, 61):
        state = train(state, step)
        manager.save(step, args=ocp.args.StandardSave(state))

numpy.save("final.npy", state["weights"])
