"""Environments on other physics than MuJoCo's, which are restored by replay."""

import ctypes
import itertools
import runpy
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from helpers import random_policy

import demograft
from demograft.simulation.simulator import random_actions
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table

PUSHT, PANDA = "gym_pusht/PushT-v0", "PandaPush-v3"
COLUMNS = "observations", "actions", "rewards", "terminations", "truncations"


class Walk(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-1.0, 1.0, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.uniform()
        return np.float32([self.place]), {}

    def step(self, action):
        self.place += float(action[0])
        return np.float32([self.place]), 0.0, False, False, {}


class World:
    """Memory of a C library, known by its address. `slip` outlasts the episode."""

    addresses = itertools.count(2**32, 64)
    memory: dict = {}

    def __init__(self):
        self.library, self.address = ctypes.c_void_p(1), next(self.addresses)
        self.memory[self.address] = {"place": 0.0, "slip": 0.0}

    def __del__(self):
        del self.memory[self.address]


class Native(Walk):
    def __init__(self, keeps=False):
        self.keeps, self.world = keeps, World()

    def reset(self, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.world = self.world if self.keeps else World()
        World.memory[self.world.address]["place"] = place = self.np_random.uniform()
        return np.float32([place]), {}

    def step(self, action):
        memory = World.memory[self.world.address]
        memory["place"] += float(action[0]) + memory["slip"]
        memory["slip"] = 0.1 * float(action[0])
        return np.float32([memory["place"]]), 0.0, False, False, {}


class Shelved(Walk):
    """Its state methods take ids."""

    shelf: list = []

    def __init__(self, wrapped=False):
        self.wrapped = wrapped

    def save_state(self):
        self.shelf.append(self.place)
        return [len(self.shelf) - 1] if self.wrapped else len(self.shelf) - 1

    def restore_state(self, key):
        self.place = self.shelf[int(np.sum(key))]


class Chores(Walk):
    """Pays once for each place, of which random play reaches none."""

    def reset(self, seed=None, options=None):
        self.to_do, self.done = {"post office", "bank"}, []
        return super().reset(seed=seed)

    def step(self, action):
        seen, *_ = super().step(action)
        reached = [k for k, far in (("bank", 15), ("post office", 18)) if self.place > far]
        new = [each for each in reached if each in self.to_do]
        self.to_do.difference_update(new)
        self.done.extend(new)
        return seen, float(len(new) * len(self.done)), False, False, {}


for kind in (Native, Shelved, Chores):
    gymnasium.register(f"{kind.__name__}-v0", kind, max_episode_steps=24)


def loaded(folder, env, seeds, act, steps=1000, **env_args):
    """The table of a logger's file, which has neither states nor seeds."""
    made, rows = gymnasium.make(env, **env_args), []
    for seed in seeds:
        seen, _ = made.reset(seed=seed)
        for step in range(steps):
            flat, action = gymnasium.spaces.flatten(made.observation_space, seen), act(made, seen)
            seen, reward, terminated, truncated, _ = made.step(action)
            rows.append(
                (np.float32(flat), action, reward, terminated, truncated or step == steps - 1)
            )
            if terminated or truncated:
                break
    made.close()
    np.savez(folder / "log.npz", **dict(zip(COLUMNS, map(np.array, zip(*rows)))))
    demograft.load(folder / "log.npz", env=env, env_args=env_args, out=folder / "demos")
    return pd.read_parquet(folder / "demos")


def assert_branches_continue(folder, demos, stride):
    """A branch that takes its row's action reaches the next row's observation."""
    spec = Table(folder / "demos").task
    policy = random_policy(spec.env, folder / "policy", env_args=spec.env_args)
    demograft.augment(
        folder / "demos", policy=policy, out=folder / "branches", rollouts=1, horizon=1,
        stride=stride, workers=1,
    )  # fmt: skip
    branches = pd.read_parquet(folder / "branches")
    following = demos.assign(source_episode_id=demos.episode_id, source_step=demos.step - 1)
    both = branches.merge(following, on=["source_episode_id", "source_step"])
    assert len(both) > 2
    found, due = np.stack(both.final_observation_x), np.stack(both.observation_y)
    np.testing.assert_allclose(found, due, atol=0.01)


def episode(instance, seed, steps=25):
    seen = [instance.reset(seed)]
    for step in range(steps):
        action = np.sin(seed + step + np.arange(instance.env.action_space.shape[0]))
        seen.append(instance.step(np.float32(action - 0.7)).observation)
    return np.array(seen)


@pytest.mark.parametrize("keeps", [False, True])
def test_a_c_librarys_handles_are_left_alone(keeps):
    found = demograft.check_env("Native-v0", env_args={"keeps": keeps})
    assert found["restored_by"] == "replay"
    assert not [name for name in found["state_parts"] if "address" in name]


@pytest.mark.parametrize(
    ("env", "env_args"),
    [
        ("Native-v0", {"keeps": True}),
        pytest.param("BipedalWalker-v3", {}, marks=pytest.mark.simulator("Box2D")),
        pytest.param(PANDA, {}, marks=pytest.mark.simulator("panda_gym")),
    ],
)
def test_an_episode_is_that_of_a_new_environment_whatever_came_before(env, env_args):
    task = make_task(env, env_args)
    plain, seen = gymnasium.make(env, **env_args), []
    with task.instances(1) as (used,):
        episode(used, 1)
        found = episode(used, 2)
        seen.append(used.flat(plain.reset(seed=2)[0]))
        seen += [used.flat(plain.step(np.float32(action))[0]) for action in used.taken]
    plain.close()
    np.testing.assert_array_equal(found, seen)


@pytest.mark.parametrize("wrapped", [False, True])
def test_state_methods_that_take_ids_are_not_used(wrapped):
    found = demograft.check_env("Shelved-v0", env_args={"wrapped": wrapped})
    assert (found["restored_by"], found["state_parts"]) == ("snapshot", {"env.place": 1})


def test_snapshots_hold_the_words_that_a_demonstration_moves(tmp_path, caplog):
    demos = loaded(tmp_path, "Chores-v0", [0], lambda *_: np.float32([0.9]))
    assert demos.state_exact.all()
    with caplog.at_level("INFO"):
        assert_branches_continue(tmp_path, demos, 1)
    assert "replay" not in caplog.text
    branches = pd.read_parquet(tmp_path / "branches")
    assert branches.reward.tolist() == demos.reward.tolist()
    assert demos.reward.sum() == 3


@pytest.mark.slow
@pytest.mark.simulator("gym_pusht")
@pytest.mark.parametrize("obs_type", ["state", "environment_state_agent_pos"])
def test_pusht_starts_from_its_first_observation(obs_type, tmp_path):
    def push(env, _):
        agent, block = env.unwrapped.agent.position, env.unwrapped.block.position
        return np.float32(agent + 0.3 * (block - agent) + (10, 20)).clip(0, 512)

    make_task(PUSHT)
    demos = loaded(tmp_path, PUSHT, [7000, 7001], push, 24, obs_type=obs_type)
    assert demos.state_exact.all()
    assert "observation_simulated" not in demos
    assert_branches_continue(tmp_path, demos, 9)


@pytest.mark.simulator("Box2D")
def test_a_landers_file_without_seeds_gets_its_terrain_and_noise_back(tmp_path):
    from gymnasium.envs.box2d.lunar_lander import heuristic

    demos = loaded(tmp_path, "LunarLander-v3", [41], heuristic)
    assert demos.state_exact.all()
    assert set(demos.seed) == {"41"}


@pytest.mark.parametrize(
    "env",
    [
        pytest.param(PUSHT, marks=pytest.mark.simulator("gym_pusht")),
        pytest.param(PANDA, marks=pytest.mark.simulator("panda_gym")),
        pytest.param("LunarLander-v3", marks=pytest.mark.simulator("Box2D")),
        pytest.param("dm_control/cartpole-swingup-v0", marks=pytest.mark.simulator("dm_control")),
    ],
)
def test_a_checkpoint_continues_to_the_same_bytes(env):
    task, one = make_task(env), np.arange(1)
    first, second = task.simulator(1), task.simulator(1)
    actions = list(itertools.islice(random_actions(task.spec), 30))
    for seed in (5, 6):
        first.reset(one, [seed])
        for action in actions[:20]:
            first.step(one, action)
    second.load_state_dict(first.state_dict())
    for action in actions[20:]:
        found, due = second.step(one, action), first.step(one, action)
        np.testing.assert_array_equal(found.observation, due.observation)
    np.testing.assert_equal(second.states(one), first.states(one))


@pytest.mark.slow
@pytest.mark.simulator("panda_gym")
def test_check_env_says_why_panda_gym_is_replayed_and_closes_its_connections():
    def connections():
        return sum(sys.modules["pybullet"].isConnected(each) for each in range(64))

    make_task(PANDA)
    before = connections()
    assert "PyBullet's contacts" in demograft.check_env(PANDA)["replay_reason"]
    assert connections() <= before


@pytest.mark.slow
@pytest.mark.simulator("panda_gym")
def test_a_push_that_follows_another_episode_keeps_its_success(tmp_path):
    """The logger's second episode begins with the first one's contacts."""
    script = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks/scripted/panda_push.py"))
    make_task(PANDA)
    demos = loaded(tmp_path, PANDA, [2, 3], lambda _, seen: script["act"](seen))
    assert demos.state_exact.all()
    assert demos.groupby("episode_id").success.last().tolist() == [True, True]
    assert_branches_continue(tmp_path, demos, 5)
