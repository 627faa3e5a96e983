"""The guard, which keeps `graft` from saving a policy that is worse than its clone."""

from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import DASH, Dash, demonstrate

import demograft
from demograft.learning.guard import FIRST_PAIR, Guard, Schedule, is_no_worse
from demograft.learning.success.agent import SuccessAgent

SMALL = {"hidden": [32], "critic_hidden": [32, 32], "clone_steps": 200, "curve_points": 0}


class Level:
    """A learner and its policy in one, whose only weight is what its episodes earn."""

    def __init__(self, level):
        self.weights, self.policy = {"level": np.array(float(level))}, self

    def copy(self):
        return Level(self.weights["level"])

    def sync(self):
        pass

    def arrays(self):
        return self.copy().weights

    def load(self, arrays):
        self.weights["level"][...] = arrays["level"]


def guarded(levels, lucky=0):
    """Train through these levels. The checks find the last one `lucky` higher than it is."""

    def results(policy, episodes, first=0):
        level = policy.weights["level"]
        return np.full(episodes, level + lucky * (level == levels[-1] and first < FIRST_PAIR))

    run, learner = SimpleNamespace(simulator_steps=0, summary={}), Level(levels[0])
    about = {"schedule": Schedule(4, len(levels), 8, 0, 0), "length": 1, "steps_left": 99}
    validation = SimpleNamespace(results=results, simulator=SimpleNamespace(size=4), **about)
    guard = Guard(run, validation, learner)
    for level in levels:
        learner.load({"level": level})
        guard.watch(1)
    return guard.final_policy().weights["level"], guard, run.summary


@pytest.mark.parametrize(
    ("levels", "went_back", "saved", "step_size"),
    [
        ([100, 120, 98, 130], [], 130, 1),
        ([100, 120, 60, 119], [2], 119, 0.5),
        ([100, 50, 40, 99], [1, 2], 100, 0.25),
        ([100, 50, 200, 150], [1, 3], 200, 0.5),
        ([-100, -103, -120, -90], [2], -90, 1),
    ],
)
def test_a_run_that_falls_goes_back_to_its_best_policy(levels, went_back, saved, step_size):
    found, guard, summary = guarded(levels)
    assert [k for k, each in enumerate(summary["validation"]) if each["went_back"]] == went_back
    assert (found, guard.step_size) == (saved, step_size)
    assert summary["saved"] == ("clone" if saved == levels[0] else "trained")


def test_luck_in_the_checks_does_not_replace_the_clone():
    found, _, summary = guarded([100, 100, 80], lucky=50)
    assert (found, summary["validation"][-1]["result"]) == (100, 130)
    assert summary["paired_validation"] == {"episodes": 8, "result": 80, "clone_result": 100}


@pytest.mark.parametrize(
    ("pairs", "least", "most"), [(3, 0, 0), (4, 0.5, 1), (8, 0.9, 1), (16, 0.9, 1)]
)
def test_a_policy_that_falls_more_often_is_seldom_taken_to_be_no_worse(pairs, least, most):
    """A walker earns about 4,000, or 500 if it falls. The clone falls 1 time in 6."""
    rng = np.random.default_rng(0)

    def accepted(falls, earns):
        def returns(falls, earns):
            return np.where(rng.random(pairs) < falls, 500, earns) + rng.normal(0, 100, pairs)

        return np.mean(
            [is_no_worse(returns(falls, earns), returns(1 / 6, 4000)) for _ in range(500)]
        )

    assert accepted(0.5, 4000) < 0.07
    assert least <= accepted(0, 5000) <= most


def test_equal_results_count_only_once_there_are_many():
    assert [is_no_worse(np.ones(size), np.ones(size)) for size in (8, 64)] == [False, True]


@given(st.integers(0, 10**7), st.integers(1, 2000), st.integers(8, 64))
def test_the_schedule_keeps_within_its_steps_and_serves_the_pairs_first(steps, length, most):
    schedule = Schedule.within(steps, length, most)
    paired = schedule.steps - schedule.checks * schedule.each * length
    assert min(steps, 16 * length) <= paired <= schedule.final_steps <= schedule.steps <= steps


class Lure(Dash):
    """Arriving pays 20, and each step backwards pays a little at once."""

    def step(self, action):
        seen, _, arrived, *_ = super().step(action)
        return seen, 20 * arrived - 0.5 * float(action[0]), arrived, False, {}


gymnasium.register("Lure-v0", Lure, max_episode_steps=20)


@pytest.fixture(scope="module")
def lure(tmp_path_factory):
    return demonstrate(tmp_path_factory.mktemp("lure"), 1.0, Lure, "Lure-v0")


@pytest.mark.parametrize(
    ("steps", "reward"),
    [(70, "task"), (400, "task"), (2400, "task"), (400, {"task": 1, "gail": 0.01})],
)
@pytest.mark.slow
def test_a_short_sighted_run_never_ends_below_its_clone(steps, reward, lure, tmp_path):
    myopic = {
        "simulations": 8,
        "round_steps": 4,
        "minibatches": 1,
        "critic_rounds": 0,
        "gamma": 0.0,
        "max_kl": 99,
    }
    myopic |= {"noise": 0.3, "learning_rate": 0.05, "reset_share": 1, "objective": "return"}
    task = {"env": "Lure-v0"}

    def earned(**settings):
        options = SMALL | myopic | task | {"steps": steps, "reward": reward} | settings
        training = demograft.train("graft", demos=lure, out=tmp_path / "out", **options)
        assert training["simulator_steps"] <= options["steps"]
        return demograft.evaluate(tmp_path / "out", **task, episodes=5)["mean_return"]

    clone = earned(steps=1)
    assert earned(validation_share=0, steps=min(steps, 400)) < 0.8 * clone
    assert earned() >= clone - 0.01


@pytest.mark.parametrize("steps", [64, 600, 3000])
@pytest.mark.slow
def test_a_success_learner_that_goes_wrong_leaves_the_clone(steps, tmp_path, monkeypatch):
    def backwards(agent, batch, number, decay):
        target = agent.target_actor.weights
        target.views(target.flat)["bias.1"] -= 1
        return np.zeros(())

    monkeypatch.setattr(SuccessAgent, "update", backwards)
    demos, rates = demonstrate(tmp_path, 1.0), []
    for share in (0, 0.15):
        options = SMALL | {"env": DASH, "steps": steps, "validation_share": share}
        training = demograft.train("graft", demos=demos, out=tmp_path / "out", **options)
        rates.append(demograft.evaluate(tmp_path / "out", env=DASH, episodes=5)["success_rate"])
    assert rates == [0, 1]
    assert training["simulator_steps"] <= steps
