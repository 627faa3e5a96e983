"""Every learner learns one task. Those that can clone first are made to start from nothing."""

import gymnasium
import numpy as np
import pytest
from own_envs import Glide

import demograft
from demograft.learning.registry import LEARNERS

ENV = "Homing-v0"
ROUNDS = {"steps": 6400, "simulations": 8, "round_steps": 40, "minibatches": 2, "gamma": 0.5}
ROUNDS |= {"learning_rate": 0.01, "critic_learning_rate": 0.01}
GROWN = ROUNDS | {"clone_steps": 0, "critic_rounds": 0, "reset_share": 1, "noise": 0.5}
ADVERSARIAL = GROWN | {"discriminator_hidden": [32], "discriminator_learning_rate": 0.01}
ADVERSARIAL |= {"steps": 9600, "gamma": 0.0, "learning_rate": 0.005}
ADVERSARIAL |= {"discriminator_steps": 16, "discriminator_batch_size": 128}
CRITICS = {"critic_hidden": [32], "batch_size": 64, "gamma": 0.5}
CRITICS |= {"learning_rate": 0.01, "critic_learning_rate": 0.01}
REPLAYED = CRITICS | {"steps": 1600, "simulations": 8, "update_ratio": 0.3, "reward_scale": 1}
REPLAYED |= {"n_step": 1, "policy_delay": 1}
SETTINGS = {
    **{name: {"steps": 200, "learning_rate": 0.02} for name in ("bc", "goal_bc")},
    "td3_bc": CRITICS | {"steps": 300},
    "ppo": ROUNDS,
    "graft": GROWN,
    **dict.fromkeys(("gail", "2iwil", "ic_gail"), ADVERSARIAL),
    **dict.fromkeys(("td3", "atd3", "sac", "her"), REPLAYED),
    "goal_gail": REPLAYED | {"goal_reward": "environment", "discriminator_hidden": [16]},
    "context_sac": REPLAYED | {"context_memory": 8, "context_updates": 4},
}


class Homing(Glide):
    """Pays less the distance from the goal."""

    def compute_reward(self, achieved, desired, info):
        return -np.linalg.norm(achieved - desired, axis=-1)


gymnasium.register(ENV, Homing, max_episode_steps=10)


def play(seed, gain):
    """An episode that heads for the goal, or with no `gain` stays where it is."""
    env, rng, rows = Homing(), np.random.default_rng(seed), []
    seen = env.reset(seed=seed)[0]
    for step in range(10):
        action = (gain * rng.normal(env.goal - env.place, 0.05)).clip(-1, 1)
        after, reward, *_ = env.step(action)
        flat = [np.concatenate([each[key] for key in sorted(each)]) for each in (seen, after)]
        rows.append((*flat, action, reward, step == 9))
        seen = after
    return rows


def demonstrate(folder, gain):
    names = ("observations", "next_observations", "actions", "rewards", "timeouts")
    rows = [row for seed in range(60) for row in play(seed, gain)]
    np.savez(folder / "rows.npz", **dict(zip(names, map(np.array, zip(*rows)))))
    np.save(folder / "labels.npy", np.full(len(rows), 0.9))
    demograft.load(folder / "rows.npz", env=ENV, confidence=folder / "labels.npy", out=folder / "d")
    return folder / "d"


def scripted_return(gain):
    return sum(row[3] for seed in range(1000, 1030) for row in play(seed, gain)) / 30


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return demonstrate(tmp_path_factory.mktemp("homing"), 3)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", LEARNERS)
def test_it_gets_most_of_the_way_from_standing_still_to_a_good_script(algorithm, demos, tmp_path):
    settings = {"hidden": [32], "curve_points": 0, **SETTINGS[algorithm]}
    given = None if LEARNERS[algorithm].alone else demos
    demograft.train(algorithm, env=ENV, demos=given, out=tmp_path / "out", **settings)
    found = demograft.evaluate(tmp_path / "out", env=ENV, episodes=30, seed=1000)["mean_return"]
    still, script = scripted_return(0), scripted_return(3)
    assert (found - still) / (script - still) > 0.7


@pytest.mark.slow
def test_graft_starts_level_with_a_slow_demonstrator_and_ends_well_above_it(tmp_path):
    settings = ROUNDS | {"hidden": [32], "clone_steps": 200, "critic_rounds": 1, "noise": 0.3}
    settings |= {"steps": 4000, "curve_points": 1, "checkpoints": True}
    demograft.train(
        "graft", env=ENV, demos=demonstrate(tmp_path, 0.7), out=tmp_path / "out", **settings
    )
    clone, last = (
        demograft.evaluate(tmp_path / "out" / name, env=ENV, episodes=30, seed=1000)["mean_return"]
        for name in ("checkpoints/step-0.safetensors", "policy.safetensors")
    )
    slow, best = scripted_return(0.7), scripted_return(3)
    assert clone == pytest.approx(slow, rel=0.05)
    assert last > slow + (best - slow) / 2
