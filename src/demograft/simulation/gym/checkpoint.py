"""All that it takes to continue an episode to the same bytes: how it began, and its actions."""

import numpy as np
import safetensors.numpy

from demograft.simulation.gym.instance import Instance
from demograft.simulation.steps import Route


def save_checkpoint(instance: Instance) -> bytes:
    route = instance.route or Route(0)
    seeds = [route.seed] + ([] if instance.branch_seed is None else [instance.branch_seed])
    saved = {"seeds": seeds, "replayed": route.actions[: route.steps], "taken": instance.taken}
    saved |= {f"start.{name}": values for name, values in route.state.items()}
    if instance.route:
        saved |= {f"now.{name}": values for name, values in instance.save().items()}
    return safetensors.numpy.save({name: np.ascontiguousarray(x) for name, x in saved.items()})


def load_checkpoint(instance: Instance, checkpoint: bytes) -> None:
    saved = safetensors.numpy.load(checkpoint)
    start, now = (
        {name.removeprefix(part): x for name, x in saved.items() if name.startswith(part)}
        for part in ("start.", "now.")
    )
    seeds = saved["seeds"].tolist()
    route = Route(seeds[0], start, saved["replayed"], len(saved["replayed"]))
    instance.resume(route, seeds[1] if len(seeds) > 1 else None, saved["taken"])
    # The snapshot brings back what earlier episodes left behind, which no replay of this one does.
    if any(not np.array_equal(instance.save()[name], x, equal_nan=True) for name, x in now.items()):
        instance.put(now)
