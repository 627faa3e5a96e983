"""A student: a policy that sees cameras or a part of the observation, or that acts in chunks."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Dict

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.images import frames_of, is_whole, observed_cameras
from demograft.base.spec import TaskSpec
from demograft.policies.controller import Choice
from demograft.policies.policy import Architecture, Policy
from demograft.policies.senses import Pixels, Sight, shrink
from demograft.policies.student_network import StudentNetwork


class Student(Policy):
    """Its window is its *plan*: how many steps of the chunk are left, and then the network's
    outputs for each of them."""

    def __init__(
        self, task: TaskSpec, architecture: Architecture, weights: dict[str, np.ndarray]
    ) -> None:
        super().__init__(task, architecture, weights)
        assert architecture.student is not None
        self.senses, self.step_outputs = architecture.student, self.slots[-1].outputs.stop
        if max(self.senses.state, default=0) >= task.observation_size:
            raise ValueError("it sees a column that its task lacks")
        if cameras := self.senses.cameras:
            pixels = Dict({k: Box(0, 255, (*size, 3), np.uint8) for k, size in cameras.items()})
            self.observation_space = Dict(state=task.observations, pixels=pixels)

    @cached_property
    def _sources(self) -> np.ndarray:
        """The column of the observation behind each of the values that `standardise` gives."""
        columns = np.arange(self.task.observation_size)
        if not self.architecture.one_hot:
            return columns
        plain, repeated, _ = self._one_hot_inputs
        return np.concatenate([columns[plain], repeated])

    @cached_property
    def seen(self) -> np.ndarray:
        """Which of those values it may see."""
        return np.flatnonzero(np.isin(self._sources, self.senses.state))

    @property
    def seen_columns(self) -> np.ndarray:
        return self._sources[self.seen]

    def new_network(self) -> StudentNetwork:
        sizes = [*map(self.senses.shrunk, self.senses.cameras)]
        outputs = self.senses.chunk * self.step_outputs
        return StudentNetwork(sizes, len(self.seen), self.architecture.hidden, outputs)

    @cached_property
    def network(self) -> StudentNetwork:
        with torch.device("meta"):
            network = self.new_network()
        arrays = {k: v for k, v in self.weights.items() if k not in self.statistics()}
        network.load_state_dict({k: torch.tensor(v) for k, v in arrays.items()}, assign=True)
        return network.eval()

    def layer_shapes(self) -> dict[str, tuple[int, ...]]:
        with torch.device("meta"):  # so that a damaged file cannot ask for much memory
            tensors = self.new_network().state_dict()
        return {k: tuple(each.shape) for k, each in tensors.items() if each.is_floating_point()}

    def output_layer(self) -> tuple[np.ndarray, np.ndarray]:
        steps = self.senses.chunk, self.step_outputs
        weight = self.weights["output.weight"].reshape(*steps, -1).transpose(2, 0, 1)
        return weight, self.weights["output.bias"].reshape(steps)

    @property
    def window_size(self) -> int:
        return 1 + self.senses.chunk * self.step_outputs

    def remember(
        self, window: np.ndarray, action: np.ndarray, observation: Any, first: np.ndarray
    ) -> np.ndarray:
        """Move each plan on by a step, and look only where none is left. `observation` is a
        `Sight`, or for a student without cameras an array."""
        plan = np.zeros(window.shape, np.float32)
        plan[:, 0] = window[:, 0] - 1
        plan[:, 1 : -self.step_outputs] = window[:, 1 + self.step_outputs :]
        if (due := np.flatnonzero(first | (plan[:, 0] < 1))).size:
            pixels = observation.pixels(due) if self.senses.cameras else {}
            plan[due, 0] = self.senses.chunk
            plan[due, 1:] = self._look(np.asarray(observation)[due], pixels)
        return plan

    def _look(self, observation: np.ndarray, pixels: Pixels) -> np.ndarray:
        frames = [
            np.stack([shrink(frame, self.senses.shrunk(camera)) for frame in pixels[camera]])
            for camera in self.senses.cameras
        ]
        return self.network.run(self.standardise(observation)[:, self.seen], frames)

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        return self.choose(window[:, 1 : 1 + self.step_outputs].astype(np.float32), window, rng)

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[Any, Any]:
        """With cameras, `observation` is `{"state": the task's, "pixels": {camera: frame}}`, or the
        environment's own if that holds their images.

        `state` holds the rest of a chunk. Without it, each call looks anew and gives the first
        action of a new chunk.
        """
        own, pixels = self._split(observation)
        flat = self._flatten(own, self.senses.state)
        frames = {name: self._frames(name, pixels, flat.shape[:-1]) for name in self.senses.cameras}
        sight = Sight.of(flat.reshape(-1, flat.shape[-1]), frames)
        remembers = self.senses.chunk > 1
        plan = self._recall(sight, state if remembers else None, episode_start)
        action = self.act(plan, None if deterministic else self._rng).action
        state = (np.hstack([plan, action]),) if remembers else state
        return spaces.to_action(self.action_space, action.reshape(*flat.shape[:-1], -1)), state

    def _split(self, observation: Any) -> tuple[Any, Pixels]:
        own, cameras = self.task.observations, self.senses.cameras
        is_paired = isinstance(observation, Mapping) and observation.keys() >= {"state", "pixels"}
        is_wrapped = is_paired and is_whole(own, observation["state"])
        is_own = is_whole(own, observation) and not is_wrapped
        if is_own and observed_cameras(own).keys() >= cameras.keys():
            return observation, frames_of(own, observation, cameras)
        if is_paired:
            return observation["state"], observation["pixels"]
        if names := list(self.senses.cameras):
            raise DemograftError(
                'This policy sees cameras. Give it {"state": the observation, "pixels": {camera: '
                f"frame}}}}, as `demograft.make_env(env, cameras={names})` does."
            )
        return observation, {}

    def _frames(self, camera: str, pixels: Pixels, batch: tuple[int, ...]) -> np.ndarray:
        if not isinstance(pixels, Mapping) or camera not in pixels:
            raise DemograftError(
                f"pixels: lacks the camera {camera!r}. Give a frame for each of "
                f"{list(self.senses.cameras)}, by its name."
            )
        frames, shape = np.asarray(pixels[camera]), (*self.senses.cameras[camera], 3)
        if frames.shape != batch + shape or frames.dtype != np.uint8:
            raise DemograftError(
                f"pixels: {camera!r} is {frames.dtype} of shape {frames.shape}. Give uint8 of "
                f"shape {batch + shape}, like the frames that this policy learned from."
            )
        return frames.reshape(-1, *shape)
