"""A sparse toy task, and a learner's parts put together by hand so that a test can look inside."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete, Tuple

import demograft
from demograft.learning import run as runs
from demograft.learning.collector import Collector
from demograft.learning.inputs import Inputs
from demograft.learning.starts import make_starts
from demograft.simulation.tasks import make_task

DASH = "Dash-v0"


class Dash(gymnasium.Env):
    """Reach 1 within the time limit. With `gears`, the action also chooses to go on or to wait."""

    observation_space = Box(-9, 9, (1,))

    def __init__(self, says=True, shaping=0.0, gears=False):
        self.says, self.shaping, self.gears = says, shaping, gears
        self.action_space = Tuple([Box(-1, 1, (1,)), Discrete(2)]) if gears else Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(0, 0.05)
        return np.float32([self.x]), {}

    def step(self, action):
        self.x += 0.08 * float(action[0][0] * action[1] if self.gears else action[0])
        arrived = self.x >= 1
        says = arrived if self.says == "when true" else self.says
        info = {"success": arrived} if says else {}
        return np.float32([self.x]), arrived + self.shaping * self.x, arrived, False, info


gymnasium.register(DASH, Dash, max_episode_steps=20)


def demonstrate(folder, speed=0.3, kind=Dash, name=DASH, most=1000, **arguments):
    """One shaky episode, which at the default speed is too slow for the time limit."""
    env, rng, rows, done = kind(**arguments), np.random.default_rng(0), [], False
    seen = env.reset(seed=7)[0]
    while not done and len(rows) < most:
        action = np.float32([rng.normal(speed, 0.3)]).clip(-1, 1)
        after, reward, terminated, truncated, _ = env.step((action, 1) if env.gears else action)
        done = terminated or truncated
        rows.append((seen, np.append(action, [1] * env.gears), reward, after, terminated, 7))
        seen = after
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "seed")
    columns = dict(zip(names, map(np.array, zip(*rows))))
    timeouts = (np.arange(len(rows)) == len(rows) - 1) & ~columns["terminals"]
    np.savez(folder / "rows.npz", **columns, timeouts=timeouts)
    demograft.load(folder / "rows.npz", env=name, env_args=arguments, out=folder / "demos")
    return folder / "demos"


def make_run(env, env_args=None, *inputs):
    """A run that writes nothing. `inputs` are the demonstrations, augmentations and scores."""
    task, rng = make_task(env, env_args), np.random.default_rng(0)
    return runs.Run(task, Inputs(*inputs), 0, rng, 1, None, None, None, None)


class Player:
    """Steps simulations into an off-policy learner's `experience`, with no updates."""

    def __init__(self, experience):
        self.experience, policy = experience, experience.agent.policy
        self.starts = make_starts(experience.run, experience.settings, policy)
        self.collector = Collector(self.starts, experience.reward, policy, 10**4)
        self.collector.every_state = bool(experience.states)
        self.collector.lump_sums = bool(experience.open)

    def play(self, ticks, policy=None):
        experience = self.experience
        for _ in range(ticks):
            step, rows = self.collector.step(policy or experience.agent.policy, experience.run.rng)
            experience.add(step, rows)
            self.collector.restart(step, rows)


def stop_after_each_checkpoint(monkeypatch):
    save = runs.save_checkpoint

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    monkeypatch.setattr(runs, "SECONDS_BETWEEN_CHECKPOINTS", -1)
    monkeypatch.setattr(runs, "save_checkpoint", save_and_stop)
