"""The cameras that the page offers, and their pictures."""

import io
from contextlib import ExitStack
from itertools import islice

import mujoco
import numpy as np
from PIL import Image

from demograft.base.errors import DemograftError
from demograft.base.images import observed_cameras
from demograft.rendering.cameras import Cameras, open_cameras
from demograft.rendering.canvas import new_option, new_scene
from demograft.rendering.framing import FIRST_SEED, overview
from demograft.rendering.habits import habits
from demograft.rendering.lenses import Lens, camera_names
from demograft.rendering.puppet import Puppet
from demograft.rendering.view import OWN, Camera, View
from demograft.rollouts.windows import true_observation
from demograft.simulation.simulator import random_actions
from demograft.simulation.task import Task
from demograft.teleoperation.take import Take

SCENES, PUSH_STEPS = 8, 8  # of the random motion that the first camera is framed on
JPEG_QUALITY = 85


class Screen:
    """Draws through the `camera` that is chosen, which is opened when it first is."""

    def __init__(self, task: Task, cameras: list[str], size: int, resources: ExitStack) -> None:
        self._task, self._size, self._resources = task, size, resources
        first = View.parse({"cameras": cameras or [_overview(task)], "size": size})
        others = [] if cameras else [*observed_cameras(task.spec.observations)]
        others += [] if cameras else camera_names(task.model)
        self._spellings = dict(zip([*first.names, *others], [*first.cameras, *others]))
        self.names, self._opened = [*self._spellings], dict[str, Cameras]()
        for name in reversed(first.names):
            self.choose(name)

    def choose(self, name: str) -> None:
        if name not in self._spellings:
            raise DemograftError(f"There is no camera {name!r:.80}.")
        if name not in self._opened:
            view = View(cameras=[self._spellings[name]], size=self._size, quality="fast")
            self._opened[name] = self._resources.enter_context(open_cameras(self._task, view))
        self.camera = name

    def picture(self, take: Take, moment: int) -> bytes:
        cameras, file = self._opened[self.camera], io.BytesIO()
        (frame,) = cameras.draw(take.pose(moment, cameras.by_route))[self.camera]
        Image.fromarray(frame).save(file, "JPEG", quality=JPEG_QUALITY)
        return file.getvalue()

    def bearings(self, take: Take) -> dict[str, list[list[float]]]:
        """For each of MuJoCo's cameras, the x and y of the level directions that go right and up
        in its picture, as the episode begins."""
        if self._task.model is None:
            return {}
        puppet, usual, found = Puppet(self._task), habits(self._task), {}
        puppet.pose({name: values[0] for name, values in take.pose(0).items()})
        scene, known = new_scene(puppet.model), camera_names(puppet.model) + [OWN] * usual.is_stock
        for camera in map(Camera.parse, self._spellings.values()):
            if camera.pos or camera.name in known:
                lens = Lens(puppet.model, camera, self._task.spec.env, usual.camera)
                lens.update(puppet.data, new_option({}), scene, mujoco.mjtCatBit.mjCAT_STATIC)
                forward, up = scene.camera[0].forward, scene.camera[0].up
                if (size := np.hypot(*(right := np.cross(forward, up)[:2]))) > 0.5:
                    away = np.array([-right[1], right[0]])
                    away *= np.copysign(1, away @ (up + 0.1 * forward)[:2])
                    found[camera.name] = (np.array([right, away]) / size).tolist()
        return found


def _overview(task: Task) -> str:
    episodes, simulator = [], task.simulator(1)
    for seed, action in enumerate(islice(random_actions(task.spec), SCENES), FIRST_SEED):
        take = Take(simulator, seed, None, true_observation)
        while len(take) < PUSH_STEPS and not take.has_ended:
            take.step(action[0])
        episodes.append(take.rows())
    return overview(task, episodes)
