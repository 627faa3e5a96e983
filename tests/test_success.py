"""`graft` under the success objective, and the curriculum that other learners can take too."""

import itertools
import shutil
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Discrete, Tuple
from helpers import edit_params, flat, policy_for
from learning_parts import DASH as ENV
from learning_parts import Dash, demonstrate

import demograft
from demograft import DemograftError
from demograft.learning.curriculum.bridge import Bridge
from demograft.learning.success import sampler
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.policies.network import mlp, new_mlp
from demograft.rollouts.signal import signal_of
from demograft.simulation.tasks import make_task

SMALL = {"hidden": [32], "critic_hidden": [32, 32], "clone_steps": 200, "curve_points": 0}


@pytest.fixture(scope="module")
def slow(tmp_path_factory):
    return demonstrate(tmp_path_factory.mktemp("slow"))


def graft(demos, out, env=ENV, **settings):
    return demograft.train(
        "graft", env=env, demos=demos, out=out, **SMALL | {"steps": 1} | settings
    )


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


@pytest.fixture(scope="module")
def stairs(tmp_path_factory):
    """The demonstrator mostly waits, so its clone never climbs, and noise alone never gets it to
    the top in time. From the last stairs it does."""
    tmp_path = tmp_path_factory.mktemp("stairs")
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
    return tmp_path / "demos"


@pytest.mark.slow
def test_branching_solves_a_task_that_the_same_learner_from_resets_does_not(
    stairs, tmp_path, monkeypatch
):
    monkeypatch.setattr(sampler, "SUCCESSES_CAPACITY", 500)  # to suit episodes this short
    task = {"env": "Stairs-v0"}
    settings = SMALL | task | {"demos": stairs, "steps": 28_000, "clone_weight": 12}
    branched = demograft.train("graft", out=tmp_path / "branched", **settings)
    settings |= {"reset_share": 1, "steps": branched["simulator_steps"]}
    control = demograft.train("graft", out=tmp_path / "control", **settings)
    rates = [
        demograft.evaluate(tmp_path / k, **task)["success_rate"] for k in ("branched", "control")
    ]
    assert rates == [1, 0]
    assert branched["solved"]
    assert branched["verdict"].startswith("Solved after")
    assert branched["simulator_steps"] <= 28_000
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


@pytest.mark.slow
def test_a_choice_is_learned_and_the_reward_alone_can_mark_success(tmp_path):
    arguments = {"says": False, "gears": True}
    demos = demonstrate(tmp_path, 0.55, **arguments)
    training = graft(demos, tmp_path / "out", env_args=arguments, steps=20_000)
    assert training["validation"][0]["result"] == 0
    assert success(tmp_path / "out", gears=True) == 1


@pytest.mark.slow
def test_sac_learns_along_the_curriculum_what_it_does_not_from_resets(slow, tmp_path):
    settings = {"env": ENV, "demos": slow, "steps": 3000, "simulations": 8, "curve_points": 0}
    settings |= {"hidden": [32], "critic_hidden": [32, 32], "batch_size": 64, "update_ratio": 0.3}
    settings |= {"fill_steps": 0, "reward_scale": 1, "gamma": 0.95}
    training = demograft.train("sac", out=tmp_path / "along", curriculum="frontier", **settings)
    demograft.train("sac", out=tmp_path / "resets", **settings | {"demos": None})
    assert (success(tmp_path / "along"), success(tmp_path / "resets")) == (1, 0)
    assert training["frontier"]["mean"][0] < 0.3 < 0.8 < training["frontier"]["mean"][-1]


@pytest.mark.parametrize(
    ("rewards", "flags", "marked"),
    [
        ([0, 0, 0, 1], [0, 0, 0, 1], [3]),
        ([-0.1, -0.1, 10, -0.1], [0, 0, 1, 0], [2]),
        ([-1, -1, -1, -1], [0, 0, 0, 1], [3]),
        ([0, 1, 1, 1], [0, 0, 0, 1], [3]),  # success has to be held first
        ([0, 0, 1, 1, 1], [None, None, None, None, 1], [2, 3, 4]),  # said only at the end
        ([0, 0, 1, 0, 0], [None, None, 1, None, None], [2]),  # said only when true
        ([-1, -1, -1, -1], [None, None, None, 1], [3]),
        ([0, 0, 0, 1], [None] * 4, [3]),  # the task reports success, but the table lacks it
        ([None] * 4, [0, 0, 1, None], [2]),
        ([-0.02, -0.09, -0.05, 100], None, [3]),
        ([-1, -1, 0, 0], None, [2, 3]),
        ([0, 0, 1, 1, 0, 0, 0, 0], None, [2, 3]),  # a goal that is lost again
        ([2, 2, 2, 2, 2, 5, 5, 2, 5, 5, 5, 2], None, [5, 6, 8, 9, 10]),  # or that wavers
        # These are sparse, and never succeed.
        ([-1, -1, -1, -1], [0, 0, 0, 0], []),
        ([0, 0, 0, 0], [None, None, None, 0], []),
        ([0, 0, 0, 0], None, []),
        ([-1, -1, -1, -1], None, []),
        # These are returns to raise.
        ([0.1, 0.4, 0.7, 1], [0, 0, 0, 1], None),
        ([0.1, 0.4, 0.7, 1], [None, None, None, 1], None),
        ([0, 1, 0, 0, 1, 0], None, None),  # coins
        ([0, 1, 1, 0, 1, 1, 0, 1], None, None),  # right answers
        ([1, 1, 1, 0], None, None),  # a wage until it falls
        ([1, 1, 1, 1], None, None),
        ([None] * 4, None, None),
    ],
)
def test_a_sparse_reward_and_its_successes_are_told_from_the_rows(rewards, flags, marked):
    size = len(rewards)
    rows = {
        "step": np.arange(size),
        "reward": np.float32(rewards),
        "terminated": np.zeros(size, bool),
    }
    said = np.array(flags or [None] * size)  # as a table's column with nulls is read
    signal = signal_of(rows | {"success": said.astype(float)}, is_reported=bool(flags))
    assert signal.is_sparse == (marked is not None)
    if marked is not None:
        assert np.flatnonzero(signal.of_step(rows["reward"], said)).tolist() == marked


class Toll(Dash):
    """Every step costs the same, so only the info can tell a success."""

    def step(self, action):
        seen, _, *rest = super().step(action)
        return seen, -1.0, *rest


class Judged(Dash):
    """Being there pays, and success is only reported as the episode ends."""

    def reset(self, seed=None, options=None):
        self.steps = 0
        return super().reset(seed=seed)

    def step(self, action):
        seen, paid, arrived, *_ = super().step(action)
        self.steps += 1
        return (
            seen,
            paid,
            False,
            self.steps == 20,
            {"is_success": arrived} if self.steps == 20 else {},
        )


gymnasium.register("Toll-v0", Toll, max_episode_steps=20)
gymnasium.register("Judged-v0", Judged, max_episode_steps=20)


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [(Dash, {"says": "when true"}), (Toll, {"says": "when true"}), (Judged, {})],
)
def test_success_that_is_not_reported_at_every_step_is_learned_from(kind, arguments, tmp_path):
    env = f"{kind.__name__}-v0"
    demos = demonstrate(tmp_path, 0.95, kind, env, **arguments)
    short = {"steps": 512, "validation_share": 0, "curve_points": 1, "reset_share": 1}
    training = graft(demos, tmp_path / "out", env, env_args=arguments, **short)
    assert training["settings"]["objective"] == "success"
    assert training["curve"][-1]["reset_success"] > 0.3


def test_a_files_own_success_does_not_count_where_the_task_cannot_tell_one(tmp_path):
    task = {"env": "Toll-v0", "env_args": {"says": False}}
    demonstrate(tmp_path, 0.95, Toll, "Toll-v0", says=False)
    rows = dict(np.load(tmp_path / "rows.npz"))
    np.savez(tmp_path / "rows.npz", **rows, success=rows["terminals"])
    demograft.load(
        tmp_path / "rows.npz",
        **task,
        keys={"success": "success"},
        out=(demos := tmp_path / "demos"),
    )
    assert pd.read_parquet(demos)["success"].any()
    assert graft(demos, tmp_path / "out", **task, steps=1)["settings"]["objective"] == "return"
    with pytest.raises(DemograftError, match=r"It reports none.*--success"):
        graft(demos, tmp_path / "out", **task, objective="success")


@pytest.mark.parametrize("says", [True, False, "when true"])
def test_without_a_successful_demonstration_it_stops(says, tmp_path):
    demos = demonstrate(tmp_path, 0.1, most=20, says=says)
    with pytest.raises(DemograftError, match="no demonstration succeeds in Dash-v0"):
        graft(demos, tmp_path / "out", env_args={"says": says})
    assert not (tmp_path / "out").exists()


def test_scores_choose_which_demonstration_is_cloned(tmp_path):
    files = []
    for speed in (0.5, 1.0):
        (folder := tmp_path / str(speed)).mkdir()
        demonstrate(folder, speed)
        files.append((folder / "rows.npz").rename(tmp_path / f"{speed}.npz"))
    demograft.load(files, env=ENV, out=(demos := tmp_path / "demos"))
    rows, seen = pd.read_parquet(demos), np.linspace(0, 1, 50)[:, None]
    for _, own in rows.groupby("episode_id"):
        scores = rows[["episode_id", "step"]].assign(confidence=rows.index.isin(own.index) * 1.0)
        scores.to_parquet(tmp_path / "scores")
        graft(demos, tmp_path / "out", scores=tmp_path / "scores", steps=1)
        cloned = demograft.load_policy(tmp_path / "out").predict(seen)[0].mean()
        assert cloned == pytest.approx(np.concatenate(own["action"].tolist()).mean(), abs=0.06)


def test_only_the_objective_or_else_the_reward_chooses_the_algorithm(slow, tmp_path):
    dense, arguments = demonstrate(tmp_path, shaping=1.0), {"env_args": {"shaping": 1.0}}

    def used(demos, **settings):
        found = graft(demos, tmp_path / "out", steps=1, clone_steps=1, **settings)["settings"]
        assert ("epochs" in found) != ("curriculum" in found)
        return found["objective"], found["simulations"]

    assert used(slow) == used(dense, objective="success", **arguments) == ("success", 16)
    assert used(dense, **arguments) == used(slow, objective="return", epochs=2) == ("return", 64)
    for demos, settings, message in (
        (
            slow,
            {"epochs": 2},
            "epochs: belongs to graft's objective return, but the reward is sparse",
        ),
        (slow, {"epochs": 4, "objective": "success"}, "epochs: .* but objective is success"),
        (slow, {"epochs": 2, "look_ahead": 1}, "epochs: .* but look_ahead belongs to success"),
        (slow, {"look_ahead": 1, "objective": "return"}, "look_ahead: .* but objective is return"),
        (slow, {"policy": tmp_path / "out"}, "policy: the reward is sparse"),
        (dense, {"curriculum": "uniform", **arguments}, "curriculum: .* but the reward is dense"),
    ):
        with pytest.raises(DemograftError, match=message):
            graft(demos, tmp_path / "refused", **settings)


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
    features = ActionNormalizer(blank, actions)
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


@pytest.mark.slow
def test_the_report_compares_graft_with_its_control(slow, tmp_path, monkeypatch):
    demograft.init(tmp_path / "p", demos=slow, env=ENV)
    monkeypatch.chdir(tmp_path / "p")
    shutil.copytree(slow, "data/prepared/demos")
    learner = {"algorithm": "graft", "given": "demos"}
    experiments = {"graft": learner, "from_resets": learner | {"reset_share": 1}}
    edit_params(Path(), lambda p: p.update(seeds=[0, 1], experiments=experiments))
    edit_params(Path(), lambda p: p["stages"].update(augment=[]))
    for name, seed in itertools.product(("graft", "from_resets"), (0, 1)):
        share = {"reset_share": 1} if name == "from_resets" else {}
        out = f"data/policies/{name}-{seed}"
        graft(slow, out, steps=1100, seed=seed, curve_points=2 + seed, clone_steps=9, **share)
        demograft.evaluate(out, env=ENV, episodes=2, out=f"data/evaluations/{name}-{seed}")
    demograft.report()
    page = " ".join(Path("data/report/index.html").read_text().split())
    assert "for from_resets, the same learner without branches" in page
    assert Path("data/report/plots/frontier.png").exists()
    edit_params(Path(), lambda p: p["experiments"].pop("from_resets"))
    demograft.report()
    assert "it has no control" in Path("data/report/index.html").read_text()
