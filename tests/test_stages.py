"""Rewards for subtasks, as stages on the way to success."""

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st

import demograft
from demograft.learning.success.prize import Prize
from demograft.rollouts.signal import signal_of
from demograft.rollouts.stages import count_stages
from demograft.simulation.success import reported_success

ENV = "Posts-v0"


class Posts(gymnasium.Env):
    """Pass the posts at 1, 2 and 3. Each pays once, and the last ends the episode."""

    observation_space, action_space = Box(-99, 99, (2,)), Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.passed = self.np_random.uniform(-0.1, 0.1), 0
        return np.float32([self.place, 0]), {}

    def step(self, action):
        self.place += float(action[0]) / 4
        self.passed += (paid := int(self.place > self.passed + 1))
        return np.float32([self.place, self.passed]), paid - 0.01, self.passed == 3, False, {}


gymnasium.register(ENV, Posts, max_episode_steps=30)


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """A folder with a file and its `demos`. Only the last episode gets beyond the first post."""
    folder, env, rows = tmp_path_factory.mktemp("posts"), gymnasium.make(ENV), []
    for seed, speed in enumerate((0.2, 0.22, 0.8)):
        (seen, _), ends = env.reset(seed=seed), [False]
        while not any(ends):
            action = np.float32([speed + np.sin(len(rows)) / 20])
            after, reward, *ends, _ = env.step(action)
            rows.append((seen, action, reward, *ends))
            seen = after
    names = "observations", "actions", "rewards", "terminations", "truncations"
    np.savez(folder / "log.npz", **dict(zip(names, map(np.array, zip(*rows)))))
    audit = demograft.load(folder / "log.npz", env=ENV, out=folder / "demos")
    return folder, audit


def test_success_is_the_last_stage_in_the_audit_and_the_listing(logged, tmp_path):
    folder, audit = logged
    listed = demograft.episodes(folder / "demos")
    due = [None, None, listed[2]["length"] - 1]
    for episodes in (audit["files"][0]["episode_reports"], listed):
        assert [each["success"] for each in episodes] == [False, False, True]
        assert [each["success_step"] for each in episodes] == due
    kept = demograft.select(folder / "demos", successful=True, out=tmp_path / "kept")
    assert kept["kept_episodes"] == 1


@pytest.mark.slow
def test_the_learner_is_paid_for_stages_and_its_policy_is_judged_by_the_last(
    logged, tmp_path, monkeypatch
):
    paid, transitions = [], Prize.transitions

    def watched(self, episode):
        last = transitions(self, episode).reward[-1]  # which spans no further step
        paid.extend([(episode.reward[-1] > 0, episode.terminated[-1], last)])
        for step in np.flatnonzero(episode.reward[:-1] > 0):
            paid.append((True, False, transitions(self, episode.take(slice(step + 1))).reward[-1]))
        return transitions(self, episode)

    monkeypatch.setattr(Prize, "transitions", watched)
    demos, policy = logged[0] / "demos", tmp_path / "graft"
    small = {"steps": 600, "clone_steps": 200, "hidden": [16], "simulations": 4, "workers": 1}
    demograft.train("graft", demos=demos, out=policy, **small)
    assert set(paid) - {(False, False, 0)} == {(True, False, 0.5 / 3), (True, True, 1)}
    for limit, rate in ((30, 1), (10, 0)):  # Ten steps can lead past a post, but not three.
        found = demograft.evaluate(policy, env=ENV, env_args={"max_episode_steps": limit})
        assert found["success_rate"] == found["success_rate_any_step"] == rate
        assert max(found["returns"]) > 0.5
    demograft.augment(demos, policy=policy, scenes=4, rollouts=0, hold=1, out=tmp_path / "more")
    assert all(each["return"] > 2.5 for each in demograft.episodes(tmp_path / "more"))


def stages_of(*episodes, length=40):
    """Each episode is its rewards by step. It ends in success at a reward in step `length` - 1."""
    reward = np.array([[each.get(k, 0) for k in range(length)] for each in episodes], float).ravel()
    step = np.tile(np.arange(length), len(episodes))
    return count_stages(reward, step, (step == length - 1) & (reward > 0))


@given(st.dictionaries(st.integers(1, 7).map(lambda k: 5 * k), st.integers(1, 9), min_size=1))
def test_subtasks_may_pay_any_amounts_at_any_times(payments):
    later = {step + 2: amount for step, amount in payments.items()}
    assert stages_of(payments | {39: 1}, later | {39: 1}, payments) == len(payments) + 1


@pytest.mark.parametrize(
    "episodes",
    [
        [{39: 1}],
        [{5: 1, 39: 1}, {5: 1, 20: 1, 39: 1}],  # coins on the way to a goal
        [{5: 1, 39: 1}, {5: 1, 20: 1, 30: 1}],  # a coin that happens to come last
        [{37: 1, 38: 1, 39: 1}],  # a goal that is held
        [{k: k / 40 for k in range(40)}],
        [{k: -(k % 7) / 9 for k in range(40)} | {20: 1, 39: 1}],  # shaping, with bonuses
    ],
)
def test_other_rewards_are_no_stages(episodes):
    assert stages_of(*episodes) == 0


def test_the_first_payment_is_no_success_where_the_task_never_says_that_it_is_done():
    reward = np.zeros((4, 20))
    reward[:, 5], reward[0, 12] = 1, 1
    rows = {"step": np.tile(np.arange(20), 4), "reward": reward.ravel(), "terminated": reward < 0}
    assert not signal_of(rows, is_reported=False).exists


@pytest.mark.parametrize("removes", [True, False])
def test_kitchen_succeeds_once_every_task_has_been_completed(removes):
    tasks = ["microwave", "kettle"]
    infos = [
        {"tasks_to_complete": tasks[done * removes :], "episode_task_completions": tasks[:done]}
        for done in range(3)
    ]
    assert [*map(reported_success, infos)] == [False, False, True]
