"""The sensor of a policy that sees cameras."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from demograft.base.errors import DemograftError
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.policies.senses import Senses, Sight
from demograft.rendering.cameras import open_cameras
from demograft.rendering.view import Quality, View
from demograft.rollouts.windows import Sensor, true_observation
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task


def camera_senses(policy: Controller) -> Senses | None:
    """What `policy` sees, if that includes cameras."""
    senses = policy.architecture.student if isinstance(policy, Policy) else None
    return senses if senses and senses.cameras else None


@contextmanager
def sensor_for(
    task: Task, policy: Controller, noise: Sensor | None = None, quality: Quality | None = None
) -> Iterator[Sensor]:
    """Draw the frames as those that `policy` learned from were, or at another `quality`. Any
    `noise` reads the observation, and leaves the frames as they are."""
    read = noise or true_observation
    if (senses := camera_senses(policy)) is None:
        yield read
        return
    if senses.view is None:
        raise DemograftError(
            "policy: learned from frames that a file brought, which demograft cannot draw. Measure "
            "it with `evaluate --held-out` and no --env, or train it on a table from `render`."
        )
    view = View.parse(senses.view | ({"quality": quality} if quality else {}), "policy: view.")
    if senses.cameras != dict.fromkeys(view.names, (view.size, view.size)):
        raise DemograftError("policy: is damaged, since its view and its cameras differ.")
    with open_cameras(task, view) as cameras:

        def sense(simulator: Simulator, ids: np.ndarray) -> Sight:
            return Sight(read(simulator, ids), lambda due: cameras(simulator, ids[due])["pixels"])

        yield sense
