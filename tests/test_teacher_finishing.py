"""A teacher stays finished, spares costs, bears a real arm, and can be continued."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from helpers import contents
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import DASH, demonstrate, make_run, stop_after_each_checkpoint

import demograft
from demograft import DemograftError
from demograft.learning.algorithms.graft_success import GraftSuccessSettings
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.success.episodes import Episode
from demograft.learning.success.prize import Prize, lessons
from demograft.learning.success.rest import Rest, find_rest
from demograft.learning.success.sampler import SuccessExperience
from demograft.learning.success.smoothing import Smoothing
from demograft.learning.success.validation import SuccessValidation
from demograft.rollouts.signal import find_signal
from demograft.trajectories.reader import Table

ENV = "Tray-v0"
SMALL = {"hidden": [32], "critic_hidden": [32, 32], "clone_steps": 300, "curve_points": 0}


class Tray(gymnasium.Env):
    """Carry a cup to the place 1 and stay there. The actions are a velocity, a grip without which
    the cup falls, and a horn, which does nothing but cost its `toll`."""

    observation_space, action_space = Box(-9, 9, (2,)), Box(-1, 1, (3,))

    def __init__(self, toll=0.0):
        self.toll = toll

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.holds = self.np_random.uniform(0, 0.2), True
        return np.float32([self.x, 1]), {}

    def step(self, action):
        self.x, self.holds = self.x + 0.05 * float(action[0]), bool(self.holds and action[1] > 0.1)
        there = bool(self.holds and abs(self.x - 1) < 0.2)
        reward = 1.0 if there else -self.toll * float(action[2] + 1)
        return np.float32([self.x, self.holds]), reward, False, False, {"success": there}


gymnasium.register(ENV, Tray, max_episode_steps=80)


def load(folder, speeds=None, **arguments):
    """By default, an episode that ends at full speed with its first success."""
    env, rng, rows = Tray(**arguments), np.random.default_rng(0), []
    seen = env.reset(seed=7)[0]
    for speed in speeds or [0.7] * 99:
        action = np.float32(rng.normal([speed, 0.9, 0], [0.05, 0.02, 0.3])).clip(-1, 1)
        following, reward, *_ = env.step(action)
        rows.append((seen, action, reward, 7))
        seen = following
        if reward == 1 and not speeds:
            break
    columns = dict(zip(("observations", "actions", "rewards", "seed"), map(np.array, zip(*rows))))
    np.savez(folder / "one.npz", **columns, timeouts=np.arange(len(rows)) == len(rows) - 1)
    demograft.load(folder / "one.npz", env=ENV, env_args=arguments, out=folder / "demos")
    return folder / "demos"


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return load(tmp_path_factory.mktemp("tray"))


def opened(demos, **arguments):
    run = make_run(ENV, arguments, table := Table(demos))
    return run, SuccessfulDemos(run, find_signal(run.task, table), GraftSuccessSettings(), "")


def graft(demos, out, **settings):
    return demograft.train("graft", demos=demos, out=out, **SMALL | {"env": ENV} | settings)


def played(policy, out, **settings):
    metrics = demograft.evaluate(policy, env=ENV, episodes=20, out=out, **settings)
    rows = pd.read_parquet(out)
    return metrics["success_rate"], rows.assign(speed=np.stack(rows["action"])[:, 0])


def episode(succeeds, reward=0.0, ends=False, actions=None):
    count = len(succeeds)
    seen, last = np.zeros((count, 2)), np.arange(count) == count - 1
    actions = np.ones((count, 3)) if actions is None else actions
    rewards = np.zeros(count) + reward
    return Episode(seen, actions, actions, rewards, seen, np.array(succeeds), last & ends)


def test_at_rest_a_velocity_stops_and_a_grip_stays(demos):
    run, paths = opened(demos)
    rest = find_rest(
        run, paths, SuccessValidation(run, GraftSuccessSettings(), paths), np.ones(2), 0
    )
    assert rest.stops[:2].tolist() == [True, False]
    assert run.simulator_steps > 0


def test_it_comes_to_rest_although_its_demonstration_ends_at_full_speed(demos, tmp_path):
    training = graft(demos, tmp_path / "teacher", steps=60_000)
    rate, rows = played(tmp_path / "teacher", tmp_path / "played")
    assert (training["solved"], rate) == (True, 1)
    assert rows.query("step > 60")["speed"].abs().mean() < 0.05
    graft(demos, tmp_path / "clone", steps=1)
    clone = demograft.evaluate(tmp_path / "clone", env=ENV)
    assert (clone["success_rate_any_step"], clone["success_rate"]) == (1, 0)


def test_a_policy_that_only_passes_through_is_not_solved(demos, tmp_path):
    training = graft(demos, tmp_path / "out", steps=14_000, learning_rate=1e-12)
    assert not training["solved"]
    assert "succeeded in 100%" not in training["verdict"]
    assert demograft.evaluate(tmp_path / "out", env=ENV)["success_rate_any_step"] == 1


def test_a_path_goes_a_little_way_into_its_longest_success(tmp_path):
    speeds = [0.8] * 19 + [-0.8] * 6 + [0.8] * 8 + [0] * 30
    said = pd.read_parquet(demos := load(tmp_path, speeds))["success"].to_numpy(bool)
    first = np.flatnonzero(~said)[-1] + 1
    assert said[:first].any()
    assert opened(demos)[1].lengths.tolist() == [first + 11]


def test_it_learns_to_spare_a_cost(tmp_path):
    demos, arguments = load(tmp_path, toll=0.01), {"env_args": {"toll": 0.01}}
    graft(demos, tmp_path / "out", steps=40_000, **arguments)
    rate, rows = played(tmp_path / "out", tmp_path / "played", **arguments)
    horn = np.stack(rows.query("reward < 1")["action"])[:, 2]
    assert rate == 1
    assert horn.mean() < -0.25  # The demonstrator's is 0.


@given(
    st.lists(st.tuples(st.booleans(), st.floats(-1, 0)), min_size=1, max_size=12),
    st.booleans(),
    st.integers(1, 5),
)
def test_n_steps_of_the_prize_give_the_value_that_single_steps_do(demos, steps, ends, n):
    succeeds, reward = map(np.array, zip(*steps))
    paths, one = opened(demos)[1], episode(succeeds, reward, ends)
    single, several = (Prize(paths, 0.9, k, None).transitions(one) for k in (1, n))
    values = [0.5]  # where the episode is cut
    for paid, used in zip(single.reward[::-1], single.terminated[::-1]):
        values.insert(0, paid + (1 - used) * values[0])
    later = np.array(values)[np.minimum(np.arange(len(steps)) + n, len(steps))]
    np.testing.assert_allclose(several.reward + (1 - several.terminated) * later, values[:-1])
    assert 0 <= min(values) <= max(values) <= 1
    assert values[0] > 0 or not succeeds.any()


def test_what_follows_a_success_is_cloned_only_if_it_lasts_or_as_rest():
    rest, shown = Rest(np.array([True, False, True]), 2), np.ones((8, 3))
    lost, kept = episode([0, 0, 1, 1, 1, 0, 0, 0]), episode([0, 0, 1, 0, 1, 1, 1, 1])
    cloned, actions = lessons(lost._replace(succeeds=lost.succeeds > 0), shown, rest, 0)
    assert cloned.tolist() == [1, 1, 1, 0, 1, 1, 0, 0]
    assert actions[3:5].tolist() == [[1, 1, 1], [0, 1, 0]]
    assert lessons(kept._replace(succeeds=kept.succeeds > 0), shown, None, 0)[0].all()
    assert not lessons(episode([False] * 8), shown, rest, 0)[0].any()


def test_only_a_motion_that_is_rougher_than_the_demonstrators_is_smoothed(demos):
    run, paths = opened(demos)
    smoothing, succeeds = Smoothing(run.task.spec, paths), np.arange(40) == 39
    ramp = np.linspace([0, 0, 0], [1, 1, 1], 40)
    shaky = ramp + 0.5 * (-1) ** np.arange(40)[:, None]
    np.testing.assert_array_equal(smoothing.to_clone(episode(succeeds, actions=ramp)), ramp)
    assert abs(smoothing.to_clone(episode(succeeds, actions=shaky)) - ramp)[3:-3].max() < 0.06


def test_a_delayed_action_arrives_so_many_steps_later(demos, tmp_path):
    graft(demos, tmp_path / "clone", steps=1)
    rows = played(tmp_path / "clone", tmp_path / "played", action_delay=3)[1].query(
        "episode_id < 1"
    )
    chosen = demograft.load_policy(tmp_path / "clone").predict(np.stack(rows["observation"]))[0]
    expected = np.vstack([chosen[[0, 0, 0]], chosen[:-3]])
    np.testing.assert_allclose(np.stack(rows["action"]), expected, atol=1e-5)


def test_it_is_trained_and_tested_with_delay_and_noise(demos, tmp_path, monkeypatch):
    episodes, add = [], SuccessExperience.add_episode
    monkeypatch.setattr(
        SuccessExperience, "add_episode", lambda *a: episodes.append(a[1]) or add(*a)
    )
    arm = {"action_delay": 4, "observation_noise": 0.002}
    assert graft(demos, tmp_path / "out", steps=40_000, **arm)["solved"]
    moves = [np.diff(e.observation[:, 0])[4:] - 0.05 * e.action[:-5, 0] for e in episodes]
    for latest in (moves[:100], moves[-100:]):  # The last are those of the test for being solved.
        assert np.concatenate(latest).std() == pytest.approx(0.002 * np.sqrt(2), rel=0.1)
    tested = demograft.evaluate(tmp_path / "out", env=ENV, **arm | {"observation_noise": [0.002]})
    assert tested["observation_noise"][0]["success_rate"] > 0.9


def test_a_demonstration_that_stops_short_is_finished_only_if_the_user_says_so(tmp_path):
    demos = load(tmp_path, [0.7] * 16 + [0] * 6)
    with pytest.raises(DemograftError, match=r"no demonstration succeeds.*near_miss=true"):
        graft(demos, tmp_path / "out")
    with pytest.raises(DemograftError, match="found no way to finish one"):
        graft(demos, tmp_path / "out", near_miss=True, steps=100)
    graft(demos, tmp_path / "out", near_miss=True, steps=40_000)
    assert demograft.evaluate(tmp_path / "out", env=ENV)["success_rate"] > 0.9


@pytest.mark.parametrize("steps", [1, 150, 700, 3000])
def test_its_trials_and_tests_stay_within_the_steps(demos, steps, tmp_path):
    assert graft(demos, tmp_path / "out", steps=steps, clone_steps=1)["simulator_steps"] <= steps


LONGER = {"env": DASH, "curve_points": 4, "stop_when_solved": False, "clone_steps": 20}


@pytest.mark.parametrize(("first", "second"), [(1800, 2500), (7000, 11_000)])
def test_more_steps_continue_a_run_and_give_the_bytes_of_a_new_one(first, second, tmp_path, caplog):
    demos = demonstrate(tmp_path)
    graft(demos, tmp_path / "new", steps=second, **LONGER)
    graft(demos, tmp_path / "out", steps=first, **LONGER)
    assert "Continuing" not in caplog.text
    with caplog.at_level("INFO", "demograft"):
        graft(demos, tmp_path / "out", steps=second, **LONGER)
    step = caplog.text.partition("Continuing the shorter run, from step ")[2].partition(".")[0]
    assert int(step.replace(",", "")) > first * 0.7
    assert contents(tmp_path / "out") == contents(tmp_path / "new")


def test_other_settings_start_again(tmp_path, caplog):
    demos = demonstrate(tmp_path)
    graft(demos, tmp_path / "out", steps=1500, **LONGER)
    with caplog.at_level("INFO", "demograft"):
        graft(demos, tmp_path / "out", steps=2000, noise=0.4, **LONGER)
    assert "objective is success" in caplog.text
    assert "Continuing" not in caplog.text


def test_a_run_that_was_interrupted_is_continued_to_the_same_bytes(tmp_path, monkeypatch):
    demos, settings = demonstrate(tmp_path), LONGER | {"action_delay": 1, "observation_noise": 0.01}
    graft(demos, tmp_path / "new", steps=2500, **settings)
    stop_after_each_checkpoint(monkeypatch)
    for steps in (1500, 2500):
        for _ in range(50):
            try:
                graft(demos, tmp_path / "out", steps=steps, **settings)
                break
            except KeyboardInterrupt:
                continue
    assert contents(tmp_path / "out") == contents(tmp_path / "new")


def test_a_file_and_a_recording_in_one_table_serve_as_either_does(demos, tmp_path):
    """Each has columns that the other lacks, and that are null in its rows."""
    own, both, run = tmp_path / "own", tmp_path / "both", tmp_path / "run"
    demograft.record(f"{__name__}:carry", env=ENV, episodes=1, out=own)
    demograft.load([demos, own], out=both)
    rows = pd.read_parquet(both)
    assert rows["diverged"].isna().sum() == Table(demos).rows
    assert rows["state_exact"].all()
    demograft.train("graft", demos=both, out=run, steps=1000, **SMALL)
    counts = demograft.augment(both, policy=run, out=tmp_path / "more", rollouts=1, horizon=2)
    assert counts["states"] > Table(demos).rows
    assert [each["success"] for each in demograft.episodes(both)] == [True, True]
    demograft.select(both, until_success=True, out=tmp_path / "selected")
    assert pd.read_parquet(tmp_path / "selected")["success"].sum() == 2
    for name in ("d4rl", "minari", "robomimic", "lerobot"):
        demograft.export(both, format=name, out=tmp_path / f"{name}-v0")
        demograft.load(tmp_path / f"{name}-v0", env=ENV, out=tmp_path / f"from-{name}")
        assert Table(tmp_path / f"from-{name}").rows == len(rows)


def carry(observation):
    return [0.7 * (observation[0] < 1), 0.9, 0]
