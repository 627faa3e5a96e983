"""`graft` under the success objective, and the guard that both objectives have."""

import itertools
import logging
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from helpers import contents, edit_params, flat, policy_for
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import stop_after_each_checkpoint

import demograft
from demograft import DemograftError
from demograft.base.params_file import read_params
from demograft.learning.guard import Guard, Schedule
from demograft.learning.success import loop, replay
from demograft.learning.success.bridge import Bridge
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.signal import sparse_signal
from demograft.policies.network import mlp, new_mlp
from demograft.simulation.tasks import make_task

ENV = "Dash-v0"
SMALL = {"hidden": [32], "critic_hidden": [32, 32], "clone_steps": 200, "curve_points": 0}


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
        arrived, info = self.x >= 1, {"success": self.x >= 1} if self.says else {}
        return np.float32([self.x]), arrived + self.shaping * self.x, arrived, False, info


gymnasium.register(ENV, Dash, max_episode_steps=20)


def demonstrate(folder, speed=0.3, kind=Dash, name=ENV, **arguments):
    """One shaky episode, which at the default speed is too slow for the time limit."""
    env, rng, rows, done = kind(**arguments), np.random.default_rng(0), [], False
    seen = env.reset(seed=7)[0]
    while not done:
        action = np.float32([rng.normal(speed, 0.3)]).clip(-1, 1)
        after, reward, done, *_ = env.step((action, 1) if env.gears else action)
        rows.append((seen, np.append(action, [1] * env.gears), reward, after, done, 7))
        seen = after
    names = ("observations", "actions", "rewards", "next_observations", "terminals", "seed")
    np.savez(folder / "rows.npz", **dict(zip(names, map(np.array, zip(*rows)))))
    demograft.load(folder / "rows.npz", env=name, env_args=arguments, out=folder / "demos")
    return folder / "demos"


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return demonstrate(tmp_path_factory.mktemp("slow"))


def graft(demos, out, **settings):
    return demograft.train("graft", env=ENV, demos=demos, out=out, **SMALL | settings)


def success(policy, **arguments):
    return demograft.evaluate(policy, env=ENV, env_args=arguments, episodes=50)["success_rate"]


class Stairs(gymnasium.Env):
    """Wait, or climb one of ten stairs. Only the top is paid."""

    observation_space, action_space = Box(0, 10, (1,)), Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.stair = 0
        return np.float32([0]), {}

    def step(self, action):
        self.stair += int(action)
        top = self.stair == 10
        return np.float32([self.stair]), float(top), top, False, {"success": top}


gymnasium.register("Stairs-v0", Stairs, max_episode_steps=11)


def test_branching_solves_a_task_that_the_same_learner_from_resets_does_not(tmp_path, monkeypatch):
    """The demonstrator mostly waits, so its clone never climbs, and noise alone never gets it to
    the top in time. From the last stairs it does."""
    monkeypatch.setattr(replay, "SUCCESSES_CAPACITY", 500)  # to suit episodes this short
    task, actions = {"env": "Stairs-v0"}, np.tile([0] * 19 + [1], 10)
    stairs = np.float32(np.cumsum(actions) - actions)[:, None]
    top = np.cumsum(actions) == 10
    ending = {
        "rewards": top * 1.0,
        "terminals": top,
        "next_observations": stairs + actions[:, None],
    }
    np.savez(tmp_path / "rows.npz", observations=stairs, actions=actions, **ending)
    demograft.load(tmp_path / "rows.npz", **task, out=tmp_path / "demos")
    settings = SMALL | task | {"demos": tmp_path / "demos", "steps": 28_000, "clone_weight": 12}
    branched = demograft.train("graft", out=tmp_path / "branched", **settings)
    control = demograft.train("graft", out=tmp_path / "control", reset_share=1, **settings)
    rates = [
        demograft.evaluate(tmp_path / k, **task)["success_rate"] for k in ("branched", "control")
    ]
    assert rates == [1, 0]
    assert branched["solved"]
    assert branched["simulator_steps"] < control["simulator_steps"] <= 28_000
    assert branched["validation"][0]["result"] == 0  # the clone
    frontier = branched["frontier"]
    assert frontier["mean"][0] < 0.3 < 0.6 < frontier["mean"][-1]
    assert frontier["reset_share"][0] < frontier["reset_share"][-1]
    assert control["frontier"] is None


class Lanes(Dash):
    """Each reset also draws a lane, which is an index and so has no values in between."""

    observation_space = Box(-9, 9, (2,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.lane = int(self.np_random.integers(1, 3))
        return np.float32([self.x, self.lane]), {}

    def step(self, action):
        _, *outcome = super().step(action)
        return np.float32([self.x, self.lane]), *outcome


gymnasium.register("Lanes-v0", Lanes, max_episode_steps=20)


def test_the_bridge_moves_positions_towards_a_reset_and_takes_an_index_whole():
    simulator, ids = make_task("Lanes-v0", {}).simulator(4), np.arange(4)
    rng, shares, still = np.random.default_rng(0), np.array([0, 0.25, 0.75, 1]), np.zeros((4, 1))
    simulator.reset(ids, [0] * 4)
    for _ in range(10):  # to a place that no reset draws
        far = simulator.step(ids, still - 1).observation
    starts = simulator.states(ids) | {"observation": far}
    bridge, lanes = Bridge(simulator, rng), []
    assert bridge.is_possible
    for _ in range(20):
        simulator.restore(ids, bridge.between(ids, starts, shares), 20, rng)
        x, lane = simulator.step(ids, still).observation.T
        np.testing.assert_allclose(x, (1 - shares) * far[:, 0] + shares * 0.025, atol=0.0251)
        lanes.append(lane)
    assert [set(each) for each in np.transpose(lanes)] == [{far[0, 1]}] * 2 + [{1, 2}] * 2
    assert not Bridge(make_task("Stairs-v0", {}).simulator(4), rng).is_possible


def test_a_choice_is_learned_and_the_reward_alone_can_mark_success(tmp_path):
    arguments = {"says": False, "gears": True}
    demos = demonstrate(tmp_path, 0.55, **arguments)
    training = graft(demos, tmp_path / "out", env_args=arguments, steps=20_000)
    assert training["validation"][0]["result"] == 0
    assert success(tmp_path / "out", gears=True) == 1


def test_workers_and_interruptions_change_no_byte(slow, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "CRITIC_ROUNDS", 2)
    settings = {"steps": 2400, "curve_points": 3, "clone_steps": 20, "look_ahead": 0}
    graft(slow, tmp_path / "whole", workers=2, **settings)
    stop_after_each_checkpoint(monkeypatch)
    stops = 0
    while not (tmp_path / "broken").exists():
        try:
            graft(slow, tmp_path / "broken", workers=1, **settings)
        except KeyboardInterrupt:
            stops += 1
    assert stops > 1
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


def test_stored_rollouts_set_the_frontier_and_each_use_changes_the_run(slow, tmp_path):
    demograft.train("bc", env=ENV, demos=slow, out=tmp_path / "teacher", steps=200)
    stored = tmp_path / "rollouts"
    demograft.augment(slow, policy=tmp_path / "teacher", out=stored, horizon=20, rollouts=4)
    losses = {}
    for use in ("none", "frontier", "critic", "cloning"):
        uses = {"augmentation_uses": [use] * (use != "none"), "augmentations": stored}
        training = graft(slow, tmp_path / use, steps=512, curve_points=1, **uses)
        losses[use] = training["curve"][-1]["value_loss"]
        # In 20 steps the teacher covers about half of the way.
        first = pytest.approx(0.5, abs=0.1) if use == "frontier" else 0.25
        assert training["frontier"]["mean"][0] == first
        assert bool(training["augmentation_steps"]) == (use != "none")
    assert len(set(losses.values())) == 4


@pytest.mark.parametrize(
    ("rewards", "flags", "marked"),
    [
        ([0, 0, 0, 1], [0, 0, 0, 1], "success"),
        ([-0.1, -0.1, 10, -0.1], [0, 0, 1, 0], "success"),
        ([-1, -1, -1, -1], [0, 0, 0, 0], "success"),
        ([-1, -1, -1, -1], [0, 0, 0, 1], "success"),
        ([0.1, 0.4, 0.7, 1], [0, 0, 0, 1], None),
        ([-0.02, -0.09, -0.05, 100], None, "reward"),
        ([-1, -1, 0, 0], None, "reward"),
        ([0, 1, 0, 0, 1, 0], None, None),
        ([1, 1, 1, 1], None, None),
        ([np.nan] * 4, None, None),
    ],
)
def test_a_sparse_reward_is_told_from_its_rows(rewards, flags, marked):
    rows = {"step": np.arange(len(rewards)), "reward": np.float32(rewards)}
    rows |= {"success": np.float32(flags)} if flags else {}
    demos = SimpleNamespace(columns=list(rows), read=lambda _: rows)
    signal = sparse_signal(SimpleNamespace(reports_success=bool(flags)), demos)
    assert (signal and signal.column) == marked


def test_the_objective_follows_the_reward_and_the_keys(slow, tmp_path, caplog):
    dense, arguments = demonstrate(tmp_path, shaping=1.0), {"env_args": {"shaping": 1.0}}

    def aims_at_success(demos, **settings):
        return "solved" in graft(demos, tmp_path / "out", steps=1, simulations=2, **settings)

    assert aims_at_success(slow)
    assert not aims_at_success(dense, **arguments)
    assert aims_at_success(dense, objective="success", **arguments)
    assert not aims_at_success(slow, objective="return")
    assert "seldom finds" not in caplog.text
    assert not aims_at_success(slow, epochs=2)
    assert "with epochs graft runs PPO" in caplog.text
    with pytest.raises(DemograftError, match="epochs: needs the objective return"):
        aims_at_success(slow, objective="success", epochs=2)
    with pytest.raises(DemograftError, match=r"curriculum: .* no sparse reward.*objective=success"):
        aims_at_success(dense, curriculum="uniform", **arguments)


@given(
    st.lists(st.tuples(st.lists(st.booleans(), min_size=1, max_size=9), st.booleans()), min_size=1),
    st.integers(1, 5),
)
def test_n_steps_give_the_value_that_single_steps_do(episodes, n):
    step = np.concatenate([np.arange(len(flags)) for flags, _ in episodes])
    final = np.concatenate([[False] * (len(flags) - 1) + [ends] for flags, ends in episodes]) > 0
    succeeds, rows = np.concatenate([flags for flags, _ in episodes]), np.arange(len(step))
    # The value after each step: 0.5 where an episode is cut, and otherwise that of its next row.
    after, value = np.full(len(rows), 0.5), np.zeros(len(rows))
    for row in rows[::-1]:
        if row + 1 < len(rows) and step[row + 1]:
            after[row] = value[row + 1]
        paid = succeeds[row] * (1 if final[row] else replay.PAID_SHARE)
        value[row] = paid + (not final[row]) * (1 - paid) * 0.9 * after[row]
    blank = np.zeros((len(rows), 1))
    found = replay.n_step(
        replay.Episodes(step, blank, blank, blank, after, succeeds, final), n, 0.9
    )
    np.testing.assert_allclose(
        found.reward + (1 - found.terminated) * found.next_observation, value
    )


@pytest.mark.parametrize(
    "space",
    [
        Box(-3, 5, (2,)),
        Box(-np.inf, np.inf, (1,)),
        Tuple([Discrete(3), Box(0, 1, (2,)), Discrete(2)]),
    ],
)
def test_the_saved_policy_acts_as_the_network_of_features_does(space):
    blank, rng = policy_for(space), np.random.default_rng(0)
    seen = rng.normal(size=(50, blank.task.observation_size)).astype(np.float32)
    actions = blank.act(seen, rng).action
    features = ActionFeatures(blank, actions)
    np.testing.assert_allclose(features.decode(features.encode(actions)), actions, atol=1e-5)
    layers = new_mlp([blank.input_size, *blank.architecture.hidden, features.size], rng, 3.0)
    expected = features.decode(mlp(layers, blank.normalise(seen), "tanh"))
    found = features.to_policy(layers, 0.3).act(seen, None).action
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_record_keeps_going_until_it_has_its_successes(slow, tmp_path, caplog):
    """At this speed an episode succeeds only from the nearer half of the starts."""
    demograft.train("bc", env=ENV, demos=slow, out=tmp_path / "bc", steps=1, hidden=[])
    policy = demograft.load_policy(tmp_path / "bc")
    policy.weights["weight.0"][:], policy.weights["bias.0"][0] = 0, 0.975 / 1.6
    demograft.policies.file.save_policy(policy, path := tmp_path / "policy")
    demograft.record(path, env=ENV, successes=70, out=tmp_path / "kept")
    episodes = pd.read_parquet(tmp_path / "kept").groupby("episode_id")
    assert episodes["success"].max().to_dict() == dict.fromkeys(range(70), 1)
    assert len({each[0] for each in episodes["observation"].first()}) == 70

    found = demograft.record(path, env=ENV, successes=70, episodes=80, out=tmp_path / "few")
    assert 20 < len(found["policy"]) < 60
    assert f"only {len(found['policy'])} of the 70 successes" in caplog.text
    with pytest.raises(DemograftError, match="none of its 40 attempts succeeded"):
        demograft.record(tmp_path / "bc", env=ENV, successes=2, out=tmp_path / "none")
    assert not (tmp_path / "none").exists()
    with pytest.raises(DemograftError, match="does not say when an episode succeeds"):
        demograft.record(path, env=ENV, env_args={"says": False}, successes=1, out=tmp_path / "no")


@pytest.mark.parametrize(
    ("results", "went_back", "kept", "step_size"),
    [
        ([100, 120, 98, 130], [], 3, 1),
        ([100, 120, 60, 119], [2], 1, 0.5),
        ([100, 50, 40, 99], [1, 2, 3], 0, 0.25),
        ([100, 50, 200, 150], [1, 3], 2, 0.5),
        ([-100, -103, -120, -90], [2], 3, 1),
    ],
)
def test_the_guard_goes_back_to_the_best_policy(results, went_back, kept, step_size, caplog):
    run = SimpleNamespace(simulator_steps=0)
    guard = Guard(run, Schedule(4, 8, 2), lambda mean, n: np.full(n, mean), {"w": np.zeros(1)})
    with caplog.at_level(logging.WARNING):
        back = [guard.goes_back(r, {"w": np.full(1, k)}, k == 3) for k, r in enumerate(results)]
    assert np.flatnonzero(back).tolist() == went_back
    assert (guard.best["w"].item(), guard.step_size) == (kept, step_size)
    assert caplog.text.count("It goes back") == len(went_back)


@given(st.floats(0, 1e5), st.integers(4, 64))
def test_the_guard_keeps_within_its_episodes(episodes, most):
    schedule = Schedule.within(episodes, most)
    assert (schedule is None) == (episodes < 8)
    assert not schedule or (schedule.episodes <= episodes and schedule.checks >= 0)


class Lure(Dash):
    """Arriving pays 20, and each step backwards pays a little at once."""

    def step(self, action):
        seen, _, arrived, *_ = super().step(action)
        return seen, 20 * arrived - 0.5 * float(action[0]), arrived, False, {}


gymnasium.register("Lure-v0", Lure, max_episode_steps=20)


def test_a_short_sighted_run_does_not_end_below_its_clone(tmp_path):
    task, demos = {"env": "Lure-v0"}, demonstrate(tmp_path, 1.0, Lure, "Lure-v0")
    myopic = {"steps": 4000, "simulations": 8, "round_steps": 16, "critic_rounds": 0, "gamma": 0.0}
    myopic |= SMALL | {"noise": 0.3, "learning_rate": 0.02, "reset_share": 1, "demos": demos}
    returns = {}
    for share in (0, 0.15):
        out = tmp_path / str(share)
        training = demograft.train("graft", out=out, validation_share=share, **task, **myopic)
        returns[share] = demograft.evaluate(out, **task)["mean_return"]
    clone = training["validation"][0]["result"]
    assert returns[0] < 0.8 * clone < 0.95 * clone < returns[0.15]
    assert any(each["went_back"] for each in training["validation"])
    assert training["simulator_steps"] <= 4000


def test_a_clone_ignores_a_column_that_never_varied_in_its_file(hopper_episodes, tmp_path):
    rows = flat(hopper_episodes)
    seen = np.float32(rows["observation"] * (np.arange(11) != 4))
    np.savez(tmp_path / "rows.npz", observations=seen, actions=rows["action"])
    demograft.load(tmp_path / "rows.npz", out=tmp_path / "demos")
    demograft.train("bc", demos=tmp_path / "demos", out=tmp_path / "bc", steps=20)
    policy = demograft.load_policy(tmp_path / "bc")
    moved = [policy.predict(seen + (np.arange(11) == column))[0] for column in (None, 4, 5)]
    assert np.array_equal(moved[0], moved[1])
    assert not np.allclose(moved[0], moved[2])


def test_init_and_the_report_give_a_sparse_task_its_control(slow, tmp_path, monkeypatch):
    demograft.init(tmp_path / "p", demos=slow, env=ENV)
    experiments = read_params(tmp_path / "p")["experiments"]
    assert experiments["from_resets"] == experiments["graft"] | {"reset_share": 1}
    demograft.init(tmp_path / "dense", demos=slow, env=ENV, env_args={"shaping": 1.0})
    assert "ppo" in read_params(tmp_path / "dense")["experiments"]

    monkeypatch.chdir(tmp_path / "p")
    shutil.copytree(slow, "data/prepared/demos")
    edit_params(Path(), lambda p: (p.update(seeds=[0, 1]), p["experiments"].pop("bc")))
    for name, seed in itertools.product(("graft", "from_resets"), (0, 1)):
        share = {"reset_share": 1} if name == "from_resets" else {}
        out = f"data/policies/{name}-{seed}"
        graft(slow, out, steps=1100, seed=seed, curve_points=2 + seed, clone_steps=9, **share)
        demograft.evaluate(out, env=ENV, episodes=2, out=f"data/evaluations/{name}-{seed}")
    demograft.report()
    page = " ".join(Path("data/report/index.html").read_text().split())
    assert "+0 points of success" in page
    assert "Its control, from_resets, is the same learner" in page
    assert "no clear difference" in page
    assert Path("data/report/plots/frontier.png").exists()
    edit_params(Path(), lambda p: p["experiments"].pop("from_resets"))
    demograft.report()
    assert "it has no control" in Path("data/report/index.html").read_text()
