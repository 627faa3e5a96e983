"""The sensor of a policy that sees cameras."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import observed_cameras
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.policies.senses import Sight
from demograft.rendering.view import Quality, View
from demograft.rollouts.windows import Sensor, true_observation
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task


def view_of(policy: Controller, quality: Quality | None = None) -> View | None:
    """How the frames that `policy` learned from were drawn, or the same at another `quality`. None
    if it sees no cameras."""
    if not (isinstance(policy, Policy) and (senses := policy.architecture.student)):
        return None
    if not senses.cameras:
        return None
    if not senses.can_be_drawn:
        observed = observed_cameras(policy.task.observations).keys() >= senses.cameras.keys()
        if observed and len(set(senses.cameras.values())) == 1:
            return View(cameras=[*senses.cameras], quality=quality or "full")
        raise DemograftError(
            "policy: learned from frames that a file brought, which demograft cannot draw. Measure "
            "it with `evaluate --held-out` and no --env, or train it on a table from `render`."
        )
    view = View.parse((senses.view or {}) | ({"quality": quality} if quality else {}), "policy: ")
    if senses.cameras != dict.fromkeys(view.names, (view.size, view.size)):
        raise DemograftError("policy: is damaged, since its view and its cameras differ.")
    return view


@contextmanager
def sensor_for(
    task: Task, policy: Controller, noise: Sensor | None = None, quality: Quality | None = None
) -> Iterator[Sensor]:
    """Any `noise` reads the observation, and leaves the frames as they are."""
    read = noise or true_observation
    if (view := view_of(policy, quality)) is None:
        yield read
        return
    from demograft.rendering.cameras import open_cameras  # which takes half a second

    assert isinstance(policy, Policy)
    assert policy.architecture.student is not None
    (shape,) = set(policy.architecture.student.cameras.values())
    with open_cameras(task, view, shape) as cameras:

        def sense(simulator: Simulator, ids: np.ndarray) -> Sight:
            return Sight(read(simulator, ids), lambda due: cameras(simulator, ids[due]))

        yield sense
