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


class Camera(gymnasium.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.observation_space = Dict(wrist_image=LAST, place=PLACE)

    def observation(self, observation):
        return {"wrist_image": picture(observation["state"]), "place": observation["state"]}


ENVS = {"Nested-v0": Nested, "Paired-v0": Paired, "Wrapped-v0": lambda: Camera(Nested())}
for name, maker in ENVS.items():
    gymnasium.register(name, maker, max_episode_steps=6)
