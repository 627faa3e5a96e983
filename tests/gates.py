"""One errand, in environments that keep the gate's state in every way that users do."""

import gymnasium
import mujoco
import numpy as np
from gymnasium.spaces import Box

EVERYONES = {}  # the state of the "global" gate, which all copies share
BY_COPY = {}
KINDS = {  # the attribute's value while the gate is shut, and once it is open
    "flag": (lambda: False, lambda: True),
    "none": (lambda: None, lambda: np.ones(2)),
    "key": (lambda: {"coins": 0}, lambda: {"coins": 0, "gate": 1}),
    "numbers": (set, lambda: {4}),
    "words": (set, lambda: {"gate"}),
    "text": (lambda: "shut", lambda: "open"),
}


def closure():
    kept = {}
    return lambda: kept


class Gate(gymnasium.Env):
    """Walk to a gate, knock three times in a row, and go on to the goal. Random play never does.

    Its `memory` is one of the `KINDS`, "closure", "by copy" or "global". A `hidden` goal is not
    observed. Its `scenes` come from the "seed", or from a generator of its "own", or the goal
    from a "count" of its resets.
    """

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(-1.0, 1.0, (2,))

    def __init__(self, memory="flag", noise=0.0, hidden=False, dense=False, scenes="seed"):
        self.memory, self.noise, self.hidden, self.dense = memory, noise, hidden, dense
        self.own = np.random.default_rng(5) if scenes == "own" else None
        self.enclosed, self.scenes, self.resets = closure(), scenes, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.gate, self.goal = (self.own or self.np_random).uniform((2, 5), (2.5, 7))
        self.resets += 1
        if self.scenes == "count":
            self.goal = 5 + self.resets * 0.7 % 2
        self.place, self.knocks = 0.0, 0
        self.remember(False)
        return self.observe(), {}

    def step(self, action):
        self.place += 0.3 * float(action[0]) + self.noise * self.np_random.normal()
        if not self.is_open():
            self.place = min(self.place, self.gate)
            self.knocks = (self.knocks + 1) * int(self.place == self.gate and action[1] > 0.8)
            if self.knocks == 3:
                self.knocks = 0
                self.remember(True)
        arrived = bool(abs(self.place - self.goal) < 0.2)
        reward = -abs(self.place - self.goal) if self.dense else float(arrived)
        return self.observe(), reward, arrived, False, {"is_success": arrived}

    def observe(self):
        return np.float32([self.place, self.gate, 0 if self.hidden else self.goal])

    def outside(self):
        places = {"closure": self.enclosed(), "by copy": BY_COPY.setdefault(id(self), {})}
        return places.get(self.memory, EVERYONES)

    def remember(self, is_open):
        if self.memory in KINDS:
            self.lock = KINDS[self.memory][is_open]()
        else:
            self.outside()["open"] = is_open

    def is_open(self):
        if self.memory in KINDS:
            return repr(self.lock) != repr(KINDS[self.memory][0]())
        return self.outside()["open"]


class Offset(gymnasium.ObservationWrapper):
    """Shows the goal from the gate, and no method of the environment itself gives that."""

    def observation(self, observation):
        return observation - np.float32([0, 0, observation[1]])


class Doorman(gymnasium.ActionWrapper):
    """Holds everyone back at 1 until he has been tipped twice in a row."""

    def reset(self, seed=None, options=None):
        self.tips = 0
        return super().reset(seed=seed)

    def action(self, action):
        if self.unwrapped.place > 1 and self.tips < 2:
            self.tips = (self.tips + 1) * int(action[1] > 0.8)
            return 0 * action
        return action


class Barrier(gymnasium.Env):
    """The same in MuJoCo, where the knocks move a joint's limit."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,), np.float64), Gate.action_space
    XML = """<mujoco><option timestep=".05"/><worldbody><body><geom size=".1" mass="1"/>
      <joint name="rail" type="slide" axis="0 1 0" range="-9 2" damping="8"/></body></worldbody>
      <actuator><motor joint="rail" gear="24"/></actuator></mujoco>"""

    def __init__(self):
        self.model = mujoco.MjModel.from_xml_string(self.XML)
        self.data = mujoco.MjData(self.model)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[0], self.knocks = self.np_random.uniform(-0.5, 0), 0
        self.model.joint("rail").range[1] = 2
        return np.append(self.data.qpos, self.data.qvel), {}

    def step(self, action):
        self.data.ctrl[0] = action[0]
        mujoco.mj_step(self.model, self.data, 2)
        self.knocks = (self.knocks + 1) * int(self.data.qpos[0] > 1.9 and action[1] > 0.8)
        if self.knocks == 5:
            self.model.joint("rail").range[1] = 9
        arrived = bool(self.data.qpos[0] > 5)
        seen = np.append(self.data.qpos, self.data.qvel)
        return seen, float(arrived), arrived, False, {"is_success": arrived}


class Stale(Barrier):
    """Its reset moves the cart after MuJoCo's last pass, which the first observation misses."""

    def reset(self, seed=None, options=None):
        seen, _ = super().reset(seed=seed)
        mujoco.mj_forward(self.model, self.data)
        self.data.qpos[0] += 1
        return seen, {}

    def _get_obs(self):
        return np.append(self.data.xpos[1, 1], self.data.qvel)


gymnasium.register("Stale-v0", Stale, max_episode_steps=45)
gymnasium.register("Gate-v0", Gate, max_episode_steps=45)
gymnasium.register("Guarded-v0", lambda: Doorman(Gate()), max_episode_steps=45)
gymnasium.register("Offset-v0", lambda: Offset(Gate()), max_episode_steps=45)
gymnasium.register("Barrier-v0", Barrier, max_episode_steps=45)


def logged(env_id, arguments, episodes=3):
    """Successful episodes, as a user's own script would save them."""
    env, rng, rows = gymnasium.make(env_id, **arguments), np.random.default_rng(1), []
    for seed in range(70, 70 + episodes):
        seen, ended = env.reset(seed=seed)[0], False
        while not ended:
            action = np.float32(rng.uniform((0.6, 0.85), 1))
            after, reward, terminated, truncated, _ = env.step(action)
            rows.append((seen, action, reward, terminated, truncated, seed))
            seen, ended = after, terminated or truncated
        assert terminated
    names = ("observations", "actions", "rewards", "terminals", "timeouts", "seed")
    return dict(zip(names, map(np.array, zip(*rows))))
