"""What `evaluate` says of its starts, and its rates where success is not always reported."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box
from helpers import made_table, random_policy
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.stats import binomtest
from typer.testing import CliRunner

import demograft
from demograft.cli import app
from demograft.policies.file import save_policy
from demograft.policies.start_fingerprints import TOLERANCE, fingerprint, starts_learned_from
from demograft.rollouts.success import demonstrated_rates, success_interval, task_has_success
from demograft.trajectories.reader import Table

ENV, SCENES = "Scenes-v0", 7


class Scenes(gymnasium.Env):
    """The seed picks one of a few scenes, and the first three succeed whatever is done.

    With `hidden`, only the reward shows the scene. `says` is when success is reported.
    """

    observation_space, action_space = Box(-9, 9, (2,), np.float64), Box(-1, 1, (1,))

    def __init__(self, hidden=False, says="always", lasts=True):
        self.hidden, self.says, self.lasts, self.resets = hidden, says, lasts, 0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.x, self.age = (seed or 0) % SCENES / 3, 0.1, 0
        self.resets += 1
        return self.observe(), {}

    def observe(self):
        return np.array([self.x, 0 if self.hidden else self.goal])

    def step(self, action):
        self.x, self.age = self.x + 0.01 * float(action[0]), self.age + 1
        success = self.goal < 1 and (self.age >= 2 if self.lasts else self.age == 2)
        speaks = {"always": True, "last": self.age == 4, "true": success}.get(self.says)
        return self.observe(), self.goal, False, False, {"is_success": success} if speaks else {}


gymnasium.register(ENV, Scenes, max_episode_steps=4)


def learned(folder, **arguments):
    """A policy that has learned from the scenes 2, 3 and 4."""
    policy = random_policy(ENV, folder / "policy", env_args=arguments)
    demograft.record(policy, env=ENV, env_args=arguments, episodes=3, seed=72, out=folder / "demos")
    save_policy(demograft.load_policy(policy), policy, starts_learned_from(Table(folder / "demos")))
    return policy


@pytest.mark.parametrize("hidden", [False, True])
def test_distinct_and_demonstrated_starts_are_counted(tmp_path, hidden):
    policy = learned(tmp_path, hidden=hidden)
    metrics = demograft.evaluate(policy, env=ENV, env_args={"hidden": hidden}, episodes=70)
    assert (metrics["distinct_starts"], metrics["seen_starts"]) == (SCENES, 30)
    assert metrics["success_rate_any_step"] == 3 / 7
    assert metrics["unseen"] == {"success_rate_any_step": 0.5, "success_rate": 0.5}
    due = binomtest(3, SCENES).proportion_ci(method="wilson")
    assert metrics["success_interval_any_step"] == pytest.approx(due, abs=1e-4)
    for seed, seen in ((1, 0), (2, 1)):
        one = demograft.evaluate(
            policy, env=ENV, env_args={"hidden": hidden}, episodes=1, seed=seed
        )
        assert one["seen_starts"] == seen


def test_the_command_prints_the_counts_with_the_rates(tmp_path):
    command = ["evaluate", str(learned(tmp_path)), "--env", ENV, "--episodes", "14"]
    lines = CliRunner().invoke(app, command).stdout.splitlines()
    assert lines[0].startswith("success 42.9% at the end, 42.9% at any step; return")
    assert lines[1:] == [
        "7 distinct starts in 14 episodes, of which 6 start as a demonstration did",
        "on the other episodes: success 50% at the end, 50% at any step",
        "95% interval of the success at the end: 15.8% to 75%",
    ]


def test_a_policy_keeps_the_starts_of_all_that_it_has_learned_from(tmp_path):
    first = demograft.load_policy(policy := learned(tmp_path))
    assert len(starts_learned_from(Table(tmp_path / "demos"), first)) == 1
    demograft.record(policy, env=ENV, episodes=1, seed=6, out=tmp_path / "more")
    save_policy(first, policy, starts_learned_from(Table(tmp_path / "more"), first))
    demograft.import_policy(policy, env=ENV, out=tmp_path / "copy")
    assert demograft.evaluate(tmp_path / "copy", env=ENV, episodes=7)["seen_starts"] == 4


@pytest.mark.slow
def test_every_policy_that_train_saves_knows_its_demonstrations_starts(tmp_path):
    learned(tmp_path)
    quick = {"steps": 5, "curve_points": 1, "curve_episodes": 1}
    demograft.train("bc", demos=tmp_path / "demos", out=tmp_path / "bc", **quick)
    for policy in ("bc", "bc/best.safetensors"):
        assert demograft.evaluate(tmp_path / policy, env=ENV, episodes=7)["seen_starts"] == 3


def test_nothing_is_said_of_demonstrated_starts_where_they_are_not_known(tmp_path):
    released = Path(__file__).parent / "released/1/plain.safetensors"
    assert not demograft.load_policy(released).demonstrated_starts
    hidden = {"env": ENV, "env_args": {"hidden": True}}
    policy = random_policy(ENV, tmp_path / "policy")
    assert "seen_starts" not in demograft.evaluate(policy, **hidden)
    # These rows look like every start, and do not show the goal.
    episode = {"observation": np.array([[0.1, 0], [0.1, 0]]), "action": np.zeros((2, 1))}
    starts = starts_learned_from(Table(made_table(tmp_path / "demos", [episode])))
    save_policy(demograft.load_policy(policy), policy, starts)
    assert "seen_starts" not in demograft.evaluate(policy, **hidden)
    assert demograft.evaluate(policy, env=ENV, episodes=14)["seen_starts"] == 2


@given(arrays(np.float64, st.integers(1, 300), elements=st.floats(-1e4, 1e4)), st.integers(0, 299))
def test_rounding_keeps_a_fingerprint_and_a_thousandth_changes_it(start, column):
    moved = start.copy()
    moved[column % len(start)] += 1e-3 * max(1, abs(start[column % len(start)])) * len(start) ** 0.5
    texts = [[float(format(value, form)) for value in start] for form in (".6f", ".7g")]
    rows = np.vstack([start, np.float32(start), *texts, moved])
    found = fingerprint({"observation": rows}, None)["observation"]
    assert (np.abs(found - found[0]).max(axis=1) <= TOLERANCE).tolist() == [True] * 4 + [False]


@given(st.lists(st.booleans(), min_size=1, max_size=40).map(np.array), st.integers(1, 5))
def test_repeats_do_not_narrow_the_interval_unless_the_task_is_random(succeeds, repeats):
    due = binomtest(succeeds.sum(), len(succeeds)).proportion_ci(method="wilson")
    starts = np.tile(np.arange(len(succeeds)), repeats)
    assert success_interval(np.tile(succeeds, repeats), starts) == pytest.approx(due, abs=1e-4)
    if succeeds.var():
        assert success_interval(succeeds, 0 * succeeds) == pytest.approx(due, abs=1e-4)


@pytest.mark.parametrize(
    ("says", "lasts", "rates"),
    [("last", True, (3, 3)), ("true", True, (3, 3)), ("true", False, (3, 0))],
)
def test_steps_that_say_nothing_have_not_succeeded(tmp_path, says, lasts, rates):
    task = {"env": ENV, "env_args": {"says": says, "lasts": lasts}}
    policy, out = random_policy(ENV, tmp_path / "policy"), tmp_path / "out"
    due = dict(zip(("success_rate_any_step", "success_rate"), np.array(rates) / 7))
    demograft.evaluate(policy, **task, episodes=7, out=out)
    assert due.items() <= json.loads((out / "_metrics.json").read_text()).items()
    ends = pd.read_parquet(out / "_episodes.parquet")["success"].tolist()
    assert ends == [lasts] * 3 + [False] * 4
    assert demonstrated_rates(Table(out)) == due
    assert [each["success"] for each in demograft.episodes(out)] == [True] * 3 + [False] * 4


def test_a_file_that_never_speaks_of_success_is_not_counted_as_failing(tmp_path):
    def episode(file, *said):
        rows = {"observation": np.arange(2.0)[:, None], "action": np.zeros((2, 1))}
        return rows | {"success": np.array(said), "source_file": np.full(2, file, object)}

    silent = [episode("a", np.nan, np.nan), episode("b", np.nan, np.nan)]
    both = made_table(tmp_path / "both", [episode("a", 0, 1), *silent])
    assert [each["success"] for each in demograft.episodes(both)] == [True, False, None]
    assert [*demonstrated_rates(Table(both)).values()] == [1 / 2, 1 / 2]
    only_true = made_table(tmp_path / "true", [episode("a", 1, np.nan), *silent])
    assert [*demonstrated_rates(Table(only_true)).values()] == [1 / 3, 0]


def test_no_success_is_a_rate_of_0_if_the_policys_task_is_known_to_have_one(tmp_path):
    failing = {"env_args": {"says": "true"}, "episodes": 3, "seed": 3}
    policy = random_policy(ENV, tmp_path / "policy")
    assert "success_rate" not in demograft.evaluate(policy, env=ENV, **failing)
    save_policy(demograft.load_policy(policy), policy, task_has_success=True)
    metrics = demograft.evaluate(policy, env=ENV, **failing)
    assert (metrics["success_rate_any_step"], metrics["success_rate"]) == (0, 0)
    gymnasium.register("OtherScenes-v0", Scenes, max_episode_steps=4)
    assert "success_rate" not in demograft.evaluate(policy, env="OtherScenes-v0", **failing)


def test_only_the_tasks_own_word_shows_that_it_has_success(tmp_path):
    task = {"env": ENV, "env_args": {"says": "true"}}
    policy = random_policy(ENV, tmp_path / "policy")
    for seed, known in ((0, True), (3, False)):
        demograft.record(policy, **task, episodes=2, seed=seed, out=tmp_path / "demos")
        assert task_has_success(Table(tmp_path / "demos")) is known
    # A user's file may mark successes on a task that has no notion of them.
    demograft.record(policy, **task, episodes=2, seed=0, out=tmp_path / "demos")
    rows = pd.read_parquet(tmp_path / "demos")
    columns = "episode_id", "observation", "action", "reward", "terminated", "truncated", "seed"
    stored = {name: np.stack(rows[name]) for name in columns} | {"success": rows["step"] > 0}
    np.savez(tmp_path / "file.npz", **stored | {"seed": rows["seed"].astype(int)})
    for says in ("true", "never"):
        demograft.load(tmp_path / "file.npz", env=ENV, env_args={"says": says}, out=tmp_path / says)
        assert task_has_success(Table(tmp_path / says)) is (says == "true")


@pytest.mark.slow
def test_a_clone_of_successes_that_never_succeeds_has_a_rate_of_0(tmp_path):
    task = {"env": ENV, "env_args": {"says": "true"}}
    learned(tmp_path, says="true")
    demograft.train("bc", demos=tmp_path / "demos", out=tmp_path / "bc", steps=5, curve_points=0)
    assert demograft.evaluate(tmp_path / "bc", **task, episodes=3, seed=3)["success_rate"] == 0
