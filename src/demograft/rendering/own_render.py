"""The cameras that an environment draws itself: its `render()`, and the images that it observes."""

import gc
from collections.abc import Mapping
from itertools import islice
from typing import Any

import gymnasium
import mujoco
import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import Shape, as_frame, observed_cameras, part_at
from demograft.rendering.habits import habits
from demograft.rendering.observed import ImageMethods
from demograft.rendering.puppet import completed
from demograft.rendering.view import OWN
from demograft.simulation.gym.instance import Instance
from demograft.simulation.gym.making import make_env
from demograft.simulation.opengl import back_end, require_opengl, variables
from demograft.simulation.simulator import random_actions
from demograft.simulation.steps import Route
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming

RENDERING = {"render_mode": "rgb_array"}
TRIED_STEPS = 10


class _Copy(Instance):
    """It keeps the last observation that a reset or a step gave, with its images."""

    def flat(self, observation: Any) -> np.ndarray:
        self.seen = observation
        return super().flat(observation)


class OwnRender:
    """Copies of the environment that are brought to each row and asked for their pictures.

    Where a state does not give the picture, as with Box2D, `by_route` is set. A row then needs its
    `route`, and the number of its `simulation`, whose copy takes only the steps that are new.
    """

    def __init__(self, task: Task, names: list[str], shape: Shape) -> None:
        self._task, self._env, self._shape = task, task.spec.env, shape
        observed = observed_cameras(task.spec.observations)
        self._images = {name: observed[name] for name in names if name in observed}
        self._renders = len(self._images) < len(names)
        if is_stock := habits(task).is_stock and not self._images:
            require_opengl()
        self._copies = {0: (first := self._new_copy())}
        with blaming(self._env):
            self._methods = ImageMethods(first.env) if self._images else None
            first.reset(0)
            self._first = first.save()
        self.by_route = not is_stock and not self._states_suffice(first)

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
        has_seen = self.by_route and (row["route"].steps or not row["route"].state)
        for name, picture in self._pictures(copy, has_seen).items():
            frames[name][:] = picture

    def close(self) -> None:
        for each in self._copies.values():
            each.close()
        self._copies.clear()
        gc.collect()  # so that their shapes are not later deleted from another thread's context

    def _pictures(self, copy: _Copy, has_seen: bool = False) -> dict[str, np.ndarray]:
        """`has_seen` says that a reset or a step has led to the copy's present state."""
        pictures = {}
        if self._methods:
            with blaming(self._env):
                asked = {} if has_seen else self._methods.ask(copy.env)
            for name, keys in self._images.items():
                image = part_at(copy.seen, keys) if has_seen else asked[keys]
                pictures[name] = as_frame(image, self._shape)
        if self._renders:
            pictures[OWN] = picture_of(copy.env, self._shape, self._env).copy()
        return pictures

    def _new_copy(self) -> _Copy:
        assert self._task.source is not None
        arguments = self._task.spec.env_args | (RENDERING if self._renders else {})
        with blaming(self._env):
            try:
                env = make_env(self._task.source, arguments, draws=True)
            except TypeError as error:
                raise _cannot(self._env, "it takes no render_mode") from error
            copy = _Copy(env, self._task.layout)
            # Other environments may mean their world by `width`.
            if (renderer := copy.renderer) and not observed_cameras(env.observation_space):
                copy.owner.height, copy.owner.width = renderer.height, renderer.width = self._shape
                buffer = renderer.model.vis.global_
                buffer.offheight = max(buffer.offheight, renderer.height)
                buffer.offwidth = max(buffer.offwidth, renderer.width)
            copy.reset(0)
        if not self._renders:
            return copy
        try:  # Gymnasium aims its free camera at what the first picture shows.
            with variables(MUJOCO_GL=back_end()):
                picture_of(env, self._shape, self._env)
        except DemograftError:
            if copy.data is not None:
                require_opengl()  # which says so if that is what is missing
            raise
        return copy

    def _states_suffice(self, copy: _Copy) -> bool:
        """Whether a state, put into another episode, gives the picture that it had."""
        if self._task.layout.needs_replay or (self._methods and not self._methods.are_found):
            return False
        with blaming(self._env):
            copy.reset(1)
            for action in islice(random_actions(self._task.spec), TRIED_STEPS):
                if copy.step(action[0]).terminated:
                    break
            if (data := copy.data) is not None:  # After a step, MuJoCo's places lag its state.
                mujoco.mj_forward(data.model, data)
            state, due = copy.save(), self._pictures(copy)
            copy.reset(2)
            copy.put(state)
            found = self._pictures(copy)
            copy.reset(0)
        return all(np.array_equal(found[name], due[name]) for name in due)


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
    return as_frame(picture, shape)


def _cannot(env: str, cause: str) -> DemograftError:
    return DemograftError(
        f"{env}: cannot be drawn with the camera {OWN}, since {cause}. With "
        'render_mode="rgb_array", render() should return height × width × 3 uint8.'
    )
