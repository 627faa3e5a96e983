"""The cameras of one environment that the user steps."""

from typing import Any

import gymnasium
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import frames_of
from demograft.rendering.cameras import Cameras, Pixels, observed_in, open_cameras
from demograft.rendering.own_render import picture_of
from demograft.rendering.view import OWN, View
from demograft.simulation.task import Task
from demograft.trajectories.schema import Rows


class Eyes:
    """Where states do not give the pictures, the environment itself is asked for them. It then has
    to be made with this `render_mode`, which is otherwise the user's."""

    def __init__(self, task: Task, view: View, render_mode: str | None) -> None:
        self._env, self._shape = task.spec.env, (view.size, view.size)
        frame = gymnasium.spaces.Box(0, 255, (*self._shape, 3), np.uint8)
        self.space = gymnasium.spaces.Dict(dict.fromkeys(view.names, frame))
        self._observed = dict.fromkeys(observed_in(task, view), self._shape)
        drawn = [name for name in view.names if name not in self._observed]
        self._cameras: Cameras | None = open_cameras(task, view.only(drawn)) if drawn else None
        self._asks, self.render_mode = False, render_mode
        if self._cameras is None or not self._cameras.by_route:
            return
        self._cameras.close()
        if render_mode not in (None, "rgb_array"):
            raise DemograftError(f"render_mode: the camera {OWN} needs rgb_array. Leave it out.")
        self._asks, self.render_mode = True, "rgb_array"
        drawn.remove(OWN)
        self._cameras = open_cameras(task, view.only(drawn)) if drawn else None

    def look(self, env: gymnasium.Env, observation: Any, row: Rows) -> Pixels:
        """A frame from each camera, of the environment whose present state is `row`."""
        drawn = self._cameras.draw({k: v[None] for k, v in row.items()}) if self._cameras else {}
        own = {OWN: picture_of(env, self._shape, self._env).copy()} if self._asks else {}
        own |= frames_of(env.observation_space, observation, self._observed)
        return {name: frames[0] for name, frames in drawn.items()} | own

    def close(self) -> None:
        if self._cameras:
            self._cameras.close()
