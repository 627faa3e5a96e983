"""Small environments to draw, as users would write them."""

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box


def ring(around=96, across=12, radius=0.12, tube=0.012):
    """The vertices and faces of a thin torus, as MJCF takes them."""
    i, j = np.indices((around, across)).reshape(2, -1)
    u, v = 2 * np.pi * i / around, 2 * np.pi * j / across
    far = radius + tube * np.cos(v)
    points = np.column_stack([far * np.cos(u), far * np.sin(u), tube * np.sin(v)])
    a, b, c, d = (
        (i + di) % around * across + (j + dj) % across
        for di, dj in ((0, 0), (1, 0), (1, 1), (0, 1))
    )
    faces = np.column_stack([a, b, c, a, c, d])
    return (
        f'vertex="{" ".join(map(str, points.ravel()))}" face="{" ".join(map(str, faces.ravel()))}"'
    )


XML = f"""
<mujoco>
  <option gravity="0 0 0" timestep="0.02"><flag contact="disable"/></option>
  <visual><quality shadowsize="64"/></visual>
  <asset><mesh name="ring" {ring()}/></asset>
  <worldbody>
    <light pos="0 0 3" directional="true"/>
    <camera name="above" pos="0 0 1.6"/>
    <geom type="plane" size="1 1 0.1" rgba="0.4 0.4 0.4 1"/>
    <geom name="screen" type="box" pos="0.7 0 0.6" size="0.01 0.9 0.6" rgba="0.4 0.4 0.4 1"/>
    <site name="goal" pos="0 0.3 0" size="0.03" rgba="0 1 0 1"/>
    <body name="roof" pos="0 0 0.2"><geom type="box" size="0.08 0.08 0.01" rgba="0 0 1 1"/></body>
    <body name="hand" pos="0 0 0.05">
      <joint name="x" type="slide" axis="1 0 0"/><joint name="y" type="slide" axis="0 1 0"/>
      <geom type="mesh" mesh="ring" mass="1" rgba="1 0 0 1"/>
      <camera name="robot0:eye" pos="0 0 1.2"/>
    </body>
  </worldbody>
  <actuator><velocity joint="x" kv="20"/><velocity joint="y" kv="20"/></actuator>
</mujoco>
"""


class Ring(gymnasium.Env):
    """A red ring moves. Resets place a green site and a blue roof, in the model."""

    observation_space, action_space = Box(-9, 9, (6,), np.float64), Box(-1, 1, (2,))

    def __init__(self, noise=0.0):
        self.model, self.noise = mujoco.MjModel.from_xml_string(XML), noise
        self.data = mujoco.MjData(self.model)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = self.np_random.uniform(-0.1, 0.1, 2)
        self.model.site_pos[0, :2] = self.np_random.uniform([-0.4, 0.3], [0.4, 0.4])
        self.model.body_pos[1, :2] = self.np_random.uniform([-0.4, -0.4], [0.4, -0.3])
        return self._observe(), {}

    def step(self, action):
        self.data.ctrl[:] = action + self.noise * self.np_random.normal(size=2)
        mujoco.mj_step(self.model, self.data, 2)
        return self._observe(), 0.0, False, False, {}

    def _observe(self):
        return np.hstack([self.data.qpos, self.model.site_pos[0, :2], self.model.body_pos[1, :2]])


class SavedRing(Ring):
    def save_state(self):
        return np.append(self._observe(), self.data.qvel)

    def restore_state(self, state):
        parts = state.reshape(4, 2)
        self.data.qpos, self.model.site_pos[0, :2], self.model.body_pos[1, :2] = parts[:3]
        self.data.qvel = parts[3]


class Dot(gymnasium.Env):
    """A white square, which NumPy draws."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
    observation_space, action_space = Box(-99, 99, (2,), np.float64), Box(-1, 1, (2,))

    def __init__(self, render_mode=None):
        self.render_mode = render_mode

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform(8, 20, 2)
        return self.place.copy(), {}

    def step(self, action):
        self.place = self.place + action
        return self.place.copy(), 0.0, False, False, {}

    def render(self):
        return dot_at(self.place)


def dot_at(place):
    picture, (row, column) = np.zeros((32, 32, 3), np.uint8), np.clip(place, 0, 28).astype(int)
    picture[row : row + 4, column : column + 4] = 255
    return picture


class Engine(Dot):
    """Its state is inside something that no snapshot can read, as with Box2D."""

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)

        def world(place):
            while True:
                place = place + (yield place)

        self.world = world(self.np_random.uniform(8, 20, 2))
        return next(self.world), {}

    def step(self, action):
        return self.world.send(action), 0.0, False, False, {}

    def render(self):
        return dot_at(self.world.send(0))


class Blind(Dot):
    render = gymnasium.Env.render


for each in (Ring, SavedRing, Dot, Engine, Blind):
    gymnasium.register(f"Drawn{each.__name__}-v0", each, max_episode_steps=6)
