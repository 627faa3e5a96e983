"""A dot that is steered about, and observed as an image beside its place in several ways."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Tuple

PLACE = Box(-np.inf, np.inf, (2,))
LAST, FIRST = Box(0, 255, (16, 16, 3), np.uint8), Box(0, 255, (3, 16, 16), np.uint8)


def picture(place):
    image = np.zeros((16, 16, 3), np.uint8)
    row, column = np.int64(np.float32(place)) % 16
    image[row, :, 0], image[:, column, 1] = 255, 200
    return image


class Nested(gymnasium.Env):
    """It has the very keys that `make_env` uses."""

    observation_space = Dict(state=PLACE, pixels=Dict(top=LAST))
    action_space = Box(-2, 2, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = np.float32(self.np_random.uniform(4, 12, 2))
        return self.look(), {}

    def step(self, action):
        self.place = np.float32(self.place + action)
        return self.look(), -float(abs(self.place - 8).sum()), False, False, {}

    def look(self):
        return {"state": self.place.copy(), "pixels": {"top": picture(self.place)}}


class Paired(Nested):
    """The image comes first, and so do its channels."""

    observation_space = Tuple([FIRST, PLACE])

    def look(self):
        return picture(self.place).transpose(2, 0, 1), self.place.copy()


class Inline(Nested):
    """No method gives its image, and it keeps the last one."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.frame = picture(self.place)
        return {"state": self.place.copy(), "pixels": {"top": self.frame}}, {}

    def step(self, action):
        outcome = super().step(action)[1:]
        self.frame = picture(self.place)
        return {"state": self.place.copy(), "pixels": {"top": self.frame}}, *outcome


gymnasium.register("Inline-v0", Inline, max_episode_steps=6)


class Camera(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Dict(wrist_image=LAST, place=PLACE)

    def observation(self, observation):
        return {"wrist_image": picture(observation["state"]), "place": observation["state"]}


ENVS = {
    "Nested-v0": "image_envs:Nested",
    "Paired-v0": "image_envs:Paired",
    "Wrapped-v0": lambda: Camera(Nested()),
}
for name, maker in ENVS.items():
    gymnasium.register(name, maker, max_episode_steps=6)


class Gantry(gymnasium.Env):
    """A hand trails an unobserved target that actions move, and drags a box while it grips."""

    observation_space = Dict(box=PLACE, hand=Box(-np.inf, np.inf, (3,)))
    action_space = Box(np.float32([-1, -1, 0]), np.float32([1, 1, 2]))

    def __init__(self, random_box=False):
        self.random_box = random_box

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.hand, self.target, self.grip = np.zeros(2), np.zeros(2), 0.0
        self.box = self.np_random.uniform(-0.1, 0.1, 2) if self.random_box else np.full(2, 0.05)
        return self._get_obs(), {}

    def step(self, action):
        self.target, self.grip = self.target + 0.025 * action[:2], float(action[2])
        move = 0.5 * (self.target - self.hand)
        self.hand, self.box = self.hand + move, self.box + move * (self.grip > 1)
        return self._get_obs(), float(self.box[0] > 0.06), False, False, {}

    def _get_obs(self):
        return {"hand": np.float32([*self.hand, self.grip]), "box": np.float32(self.box)}


gymnasium.register("Gantry-v0", Gantry, max_episode_steps=12)
