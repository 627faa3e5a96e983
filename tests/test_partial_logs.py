"""Logs with actions in other units, observations that follow their action, or a part left out."""

import gymnasium
import image_envs  # noqa: F401
import numpy as np
import pandas as pd
import pytest
from loggers import play

import demograft
from demograft import DemograftError

GANTRY, STEPS, EPISODES = "image_envs:Gantry-v0", 12, 5


def played(**arguments):
    """Observations (episodes, steps + 1, box and hand), actions and rewards."""
    env, rng = gymnasium.make("Gantry-v0", **arguments), np.random.default_rng(0)
    seen, rewards = [], []
    actions = np.float32(rng.uniform([-0.2, -0.4, 0], [0.4, 0.4, 2], (EPISODES, STEPS, 3)))
    for seed, own in enumerate(actions):
        steps = [(env.reset(seed=seed)[0], 0), *(env.step(each)[:2] for each in own)]
        seen.append([np.append(each["box"], each["hand"]) for each, _ in steps])
        rewards.append([reward for _, reward in steps[1:]])
    return np.array(seen), actions, np.array(rewards)


def write(path, seen, actions, rewards, **more):
    arrays = {"observations": seen, "actions": actions, "rewards": rewards}
    flat = {name: np.concatenate(each) for name, each in arrays.items()}
    np.savez(path / "log.npz", episode=np.arange(EPISODES).repeat(STEPS), **flat, **more)
    return path / "log.npz"


def loaded(path, env=GANTRY, **settings):
    report = demograft.load(path, env=env, out=path.with_name("demos"), workers=1, **settings)
    (figures,) = report["files"]
    said = " ".join(each["text"] for each in figures["findings"] if each["level"] == "warning")
    return pd.read_parquet(path.with_name("demos")), figures, said


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(("first", "metres"), [(0, 1), (2, 1), (0, 0.025), (2, 0.025)])
def test_each_fault_is_named_and_mended(is_late, first, metres, tmp_path):
    seen, actions, rewards = played()
    own = (seen[:, 1:] if is_late else seen[:, :-1])[..., first:]
    table, figures, said = loaded(write(tmp_path, own, actions * [metres, metres, 1], rewards))
    assert figures["action_shift"] == is_late == ("comes after its row's action" in said)
    assert ("multiplied by 40," in said) == (metres != 1)
    assert ("does not record 'box'" in said) == bool(first)
    assert table["state_exact"].all()
    for name, due in (("observation", seen[:, :-1]), ("action", actions), ("reward", rewards)):
        due = np.concatenate(due[:, int(is_late) :])
        np.testing.assert_allclose(np.stack(table[name]), due, atol=1e-6)
    if first:
        assert table["observation_simulated"].all()
        recorded = np.concatenate(own[:, : STEPS - is_late])
        np.testing.assert_array_equal(np.stack(table["recorded_observation"]), recorded)


def test_a_random_part_is_known_only_from_seeds(tmp_path):
    seen, actions, rewards = played(random_box=True)
    given = {"env_args": {"random_box": True}}
    with pytest.raises(DemograftError, match="lack 'box', which cannot be known"):
        loaded(write(tmp_path, seen[:, :-1, 2:], actions, rewards), **given)
    seeds = np.arange(EPISODES).repeat(STEPS)
    table, _, _ = loaded(write(tmp_path, seen[:, :-1, 2:], actions, rewards, seed=seeds), **given)
    np.testing.assert_allclose(np.stack(table["observation"]), np.vstack(seen[:, :-1]), atol=1e-6)


def test_an_episode_that_its_replay_does_not_follow_gets_no_invented_part(tmp_path):
    seen, actions, rewards = played()
    rewards[1, 0] = 1
    table, _, said = loaded(write(tmp_path, seen[:, :-1, 2:], actions, rewards))
    assert "in 4 of 5 episodes" in said
    assert not table["source_row"].between(STEPS, 2 * STEPS - 1).any()


@pytest.mark.parametrize("env", ["HalfCheetah-v5", "Pendulum-v1"])
def test_other_units_are_found_where_resets_are_random(env, tmp_path):
    rows = {name: np.concatenate([each[name] for each in play(env)]) for name in play(env)[0]}
    np.savez(tmp_path / "log.npz", **rows | {"actions": rows["actions"] * 0.03})
    table, _, said = loaded(tmp_path / "log.npz", env)
    assert "multiplied by 33.33," in said
    np.testing.assert_allclose(np.stack(table["action"]), rows["actions"], atol=1e-6)
