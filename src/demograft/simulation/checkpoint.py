"""All that it takes to continue an episode to the same bytes, which is more than a snapshot."""

import json
import random
from typing import Any

import mujoco
import numpy as np

from demograft.simulation.instance import Instance
from demograft.simulation.physics import STATE
from demograft.simulation.snapshots import places
from demograft.trajectories.schema import Rows

# After a step these lag the state by a substep, and the next step may read them before it
# simulates. Restoring a snapshot computes them afresh, and so loses the lag.
DERIVED = (
    "xpos", "xquat", "xmat", "xipos", "ximat", "xanchor", "xaxis", "geom_xpos", "geom_xmat",
    "site_xpos", "site_xmat", "subtree_com", "subtree_linvel", "subtree_angmom", "cdof", "cinert",
    "cvel", "cacc", "cfrc_int", "cfrc_ext", "sensordata", "qacc", "ten_length", "ten_velocity",
    "actuator_length", "actuator_velocity", "actuator_force", "qfrc_actuator", "qfrc_bias",
    "qfrc_passive", "qfrc_constraint",
)  # fmt: skip
GENERATOR_BYTES = 8192  # as JSON, which has room for a Mersenne Twister


def save_checkpoint(instance: Instance) -> Rows:
    """Arrays whose names and shapes are the same at every moment of every episode."""
    if instance.seed is None:
        instance.reset(0)
    layout, roots, data = instance.layout, instance.roots, instance.data
    saved = layout.save(roots) | {"episode": np.array([instance.seed, instance.is_overdue])}
    if instance.has_pair:
        saved["own_state"] = instance.save()["simulator_state"]
    if layout.timers:
        saved["timers"] = np.array([places.read(roots, path) or 0 for path in layout.timers])
    for number, generator in enumerate(instance.generators()):
        text = json.dumps(_state_of(generator), default=np.ndarray.tolist)
        saved[f"generator.{number}"] = np.frombuffer(text.ljust(GENERATOR_BYTES).encode(), np.uint8)
    if data is not None:
        saved["integration"] = np.empty(mujoco.mj_stateSize(data.model, STATE))
        mujoco.mj_getState(data.model, data, saved["integration"], STATE)
        saved["derived"] = np.concatenate([getattr(data, name) for name in DERIVED], axis=None)
    return saved


def load_checkpoint(instance: Instance, saved: Rows) -> None:
    # The episode's own reset brings back whatever it drew that a snapshot cannot hold.
    instance.reset(int(saved["episode"][0]))
    layout, roots, data = instance.layout, instance.roots, instance.data
    if instance.has_pair:
        instance.restore({"simulator_state": saved["own_state"]})
    layout.restore(roots, saved)
    instance.is_overdue = bool(saved["episode"][1])
    for path, steps in zip(layout.timers, saved.get("timers", ())):
        places.write(roots, path, int(steps), ())
    for number, generator in enumerate(instance.generators()):
        _set_state(generator, json.loads(saved[f"generator.{number}"].tobytes()))
    if data is not None:
        mujoco.mj_setState(data.model, data, np.array(saved["integration"]), STATE)
        rest = saved["derived"]
        for field in (getattr(data, name) for name in DERIVED):
            field[...], rest = rest[: field.size].reshape(field.shape), rest[field.size :]


def _state_of(generator: Any) -> Any:
    if isinstance(generator, np.random.Generator):
        return generator.bit_generator.state
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator and generator.getstate()


def _set_state(generator: Any, state: Any) -> None:
    if state is None:
        return
    if isinstance(generator, np.random.Generator):
        generator.bit_generator.state = state
    elif isinstance(generator, np.random.RandomState):
        generator.set_state(state)
    elif isinstance(generator, random.Random):
        generator.setstate((state[0], tuple(state[1]), state[2]))
