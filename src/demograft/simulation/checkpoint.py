"""All that it takes to continue an episode to the same bytes, which is more than a snapshot."""

import json

import mujoco
import numpy as np
import safetensors.numpy

from demograft.simulation.instance import Instance, Route
from demograft.simulation.physics import DERIVED, STATE
from demograft.simulation.snapshots import places


def save_checkpoint(instance: Instance) -> bytes:
    if instance.route is None:
        instance.reset(0)
    layout, roots, data, route = instance.layout, instance.roots, instance.data, instance.route
    assert route is not None
    about = {
        "seeds": [route.seed, instance.branch_seed],
        "is_overdue": bool(instance.is_overdue),
        "timers": [int(places.read(roots, path) or 0) for path in layout.timers],
        "random": instance.random_states(),
    }
    text = json.dumps(about, default=np.ndarray.tolist)
    saved = layout.save(roots) | {"about": np.frombuffer(text.encode(), np.uint8)}
    saved |= {f"start.{name}": values for name, values in route.state.items()}
    saved |= {"replayed": route.actions[: route.steps], "taken": np.array(instance.taken)}
    if instance.has_pair:
        saved["own_state"] = instance.save()["simulator_state"]
    if data is not None:
        saved["integration"] = np.empty(mujoco.mj_stateSize(data.model, STATE))
        mujoco.mj_getState(data.model, data, saved["integration"], STATE)
        saved["derived"] = np.concatenate([getattr(data, name) for name in DERIVED], axis=None)
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in saved.items()})


def load_checkpoint(instance: Instance, checkpoint: bytes) -> None:
    """Playing the episode again brings back whatever a snapshot cannot hold. The snapshot then
    brings back what earlier episodes left behind."""
    saved = safetensors.numpy.load(checkpoint)
    about = json.loads(saved["about"].tobytes())
    start = {k.removeprefix("start."): v for k, v in saved.items() if k.startswith("start.")}
    seed, branch_seed = about["seeds"]
    instance.follow(Route(seed, start, saved["replayed"], len(saved["replayed"])), branch_seed)
    for action in saved["taken"]:
        if instance.step(action).terminated:
            break
    layout, roots, data = instance.layout, instance.roots, instance.data
    if instance.has_pair:
        instance.restore({"simulator_state": saved["own_state"]})
    layout.restore(roots, saved)
    instance.is_overdue = about["is_overdue"]
    for path, steps in zip(layout.timers, about["timers"]):
        places.write(roots, path, steps, ())
    instance.set_random_states(about["random"])
    if data is not None:
        mujoco.mj_setState(data.model, data, saved["integration"], STATE)
        rest = saved["derived"]
        for field in (getattr(data, name) for name in DERIVED):
            field[...], rest = rest[: field.size].reshape(field.shape), rest[field.size :]
