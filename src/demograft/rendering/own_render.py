"""The camera `render`: an environment's own `render()`."""

import gc
from collections.abc import Mapping
from itertools import islice
from typing import Any

import gymnasium
import mujoco
import numpy as np
from PIL import Image

from demograft.base.errors import DemograftError
from demograft.rendering.habits import habits
from demograft.rendering.puppet import completed
from demograft.rendering.view import OWN, Shape
from demograft.simulation.gym.instance import Instance, make_env
from demograft.simulation.opengl import back_end, require_opengl, variables
from demograft.simulation.simulator import random_actions
from demograft.simulation.steps import Route
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming

RENDERING = {"render_mode": "rgb_array"}
TRIED_STEPS = 10


class OwnRender:
    """Copies of the environment that are brought to each row and asked for their picture.

    Where a state does not give the picture, as with Box2D, `by_route` is set. A row then needs its
    `route`, and the number of its `simulation`, whose copy takes only the steps that are new.
    """

    def __init__(self, task: Task, shape: Shape) -> None:
        self._task, self._env, self._shape = task, task.spec.env, shape
        if habits(task).is_stock:
            require_opengl()
        self._copies = {0: (first := self._new_copy())}
        with blaming(self._env):
            self._first = first.save()
        self.by_route = not habits(task).is_stock and not self._states_suffice(first)

    def draw(self, row: Mapping[str, Any], frames: Mapping[str, np.ndarray]) -> None:
        """Fill in its own of the `frames`."""
        if (number := int(row.get("simulation", 0)) * self.by_route) not in self._copies:
            self._copies[number] = self._new_copy()
        copy = self._copies[number]
        with blaming(self._env):
            if self.by_route:
                _follow(copy, row["route"], row["observation"])
            else:
                copy.put(completed(row, self._first))
        frames[OWN][:] = picture_of(copy.env, self._shape, self._env)

    def close(self) -> None:
        for each in self._copies.values():
            each.close()
        self._copies.clear()
        gc.collect()  # so that their shapes are not later deleted from another thread's context

    def _new_copy(self) -> Instance:
        assert self._task.source is not None
        with blaming(self._env):
            try:
                env = make_env(self._task.source, self._task.spec.env_args | RENDERING, draws=True)
            except TypeError as error:
                raise _cannot(self._env, "it takes no render_mode") from error
            copy = Instance(env, self._task.layout)
            if renderer := copy.renderer:  # Other environments may mean their world by `width`.
                copy.owner.height, copy.owner.width = renderer.height, renderer.width = self._shape
                buffer = renderer.model.vis.global_
                buffer.offheight = max(buffer.offheight, renderer.height)
                buffer.offwidth = max(buffer.offwidth, renderer.width)
            copy.reset(0)
        try:  # Gymnasium aims its free camera at what the first picture shows.
            with variables(MUJOCO_GL=back_end()):
                picture_of(env, self._shape, self._env)
        except DemograftError:
            if copy.data is not None:
                require_opengl()  # which says so if that is what is missing
            raise
        return copy

    def _states_suffice(self, copy: Instance) -> bool:
        """Whether a state, put into another episode, gives the picture that it had."""
        if self._task.layout.needs_replay:
            return False
        with blaming(self._env):
            copy.reset(1)
            for action in islice(random_actions(self._task.spec), TRIED_STEPS):
                if copy.step(action[0]).terminated:
                    break
            if (data := copy.data) is not None:  # After a step, MuJoCo's places lag its state.
                mujoco.mj_forward(data.model, data)
            state, due = copy.save(), picture_of(copy.env, self._shape, self._env).copy()
            copy.reset(2)
            copy.put(state)
            found = picture_of(copy.env, self._shape, self._env).copy()
            copy.reset(0)
        return np.array_equal(found, due)


def _follow(copy: Instance, route: Route, observation: np.ndarray) -> None:
    taken, seen = len(copy.taken), None
    goes_on = copy.route is not None and copy.route.seed == route.seed and 0 < taken <= route.steps
    if not (goes_on and np.array_equal(copy.taken, route.actions[:taken])):
        copy.follow(Route(route.seed, route.state))
    for action in route.actions[len(copy.taken) : route.steps]:
        seen = copy.step(action).observation
    if seen is not None and not np.allclose(seen, observation, 0.01, 0.01):
        raise DemograftError(
            "its states do not give its pictures, and its episodes do not repeat when they are "
            "replayed, so they cannot be drawn. Give it save_state and restore_state."
        )


def picture_of(env: gymnasium.Env, shape: Shape, name: str) -> np.ndarray:
    """What the environment `name` shows now, resized to `shape`."""
    with blaming(name):
        try:
            picture = np.asarray(env.render())
        except NotImplementedError as error:
            raise _cannot(name, "it has no render()") from error
    if picture.ndim != 3 or picture.shape[2] not in (3, 4) or picture.dtype != np.uint8:
        found = f"{picture.dtype} of shape {picture.shape}" if picture.ndim else picture
        raise _cannot(name, f"its render() gives {found}")
    if picture.shape[:2] == shape:
        return picture[..., :3]
    image = Image.fromarray(picture[..., :3])
    return np.asarray(image.resize(shape[::-1], Image.Resampling.BILINEAR))


def _cannot(env: str, cause: str) -> DemograftError:
    return DemograftError(
        f"{env}: cannot be drawn with the camera {OWN}, since {cause}. With "
        'render_mode="rgb_array", render() should return height × width × 3 uint8.'
    )
