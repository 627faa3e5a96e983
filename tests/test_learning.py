import contextlib
import json

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, loaded, matrix
from learning_parts import demonstrate, make_run, stop_after_each_checkpoint

import demograft
from demograft import DemograftError
from demograft.learning.algorithms import graft_return, ppo
from demograft.learning.curve import CURVE_SEED
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.critics import ValueCritic
from demograft.learning.networks.functions import to_numpy
from demograft.learning.networks.torch_weights import TorchWeights
from demograft.learning.networks.weights import Weights
from demograft.learning.registry import LEARNERS
from demograft.learning.rewards.compose import make_reward
from demograft.learning.settings import LearnerSettings
from demograft.learning.starts import Branches, DemoStates
from demograft.learning.success import agent as success_agent
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task
from demograft.trajectories.reader import Table

ROUNDS = {"steps": 1280, "simulations": 8, "round_steps": 32, "curve_points": 2}
# Seven simulations and one scout.
GROWN = {**ROUNDS, "simulations": 7, "clone_steps": 200, "critic_rounds": 1}
REPLAYED = {"steps": 1280, "update_ratio": 0.02, "warmup_steps": 400, "fill_steps": 200}
REPLAYED |= {"hidden": [16], "critic_hidden": [16], "batch_size": 32, "curve_points": 2}
QUICK = {
    "bc": {"steps": 500, "augmentation_share": 0.2},
    "ppo": ROUNDS,
    "graft": {**GROWN, "steps": 2200, "episode_steps": 20, "objective": "return"},
    "graft:success": {"steps": 2400, "clone_steps": 200, "curve_points": 3, "objective": "success"},
    "sac:curriculum": REPLAYED | {"curriculum": "frontier"},
    **dict.fromkeys(("gail", "2iwil", "ic_gail"), GROWN),
    "td3_bc": {"steps": 150, "hidden": [16], "critic_hidden": [16], "curve_points": 2},
    **dict.fromkeys(("td3", "atd3", "sac"), REPLAYED),
    # Between them, these two have every part that a checkpoint has to hold.
    "her": REPLAYED | {"priority": "td_error", "reset_share": 0.5, "curve_episodes": 2},
    "goal_gail": REPLAYED | {"priority": "mutual_information", "gripper_columns": [2, 3]},
    "goal_bc": {"steps": 500, "hidden": [16]},
}
QUICK["graft:success"] |= {"hidden": [16], "critic_hidden": [16]}
QUICK["context_sac"] = dict(REPLAYED)
QUICK["context_sac"] |= {"context_memory": 8, "context_updates": 2, "context_episodes": 6}
QUICK["context_sac"] |= {"variants": [{"mass": [1, 2]}], "episode_steps": 12}
QUICK["goal_gail"] |= {"two_rewards": True, "discriminator_hidden": [16], "curve_episodes": 2}


class Follow(gymnasium.Env):
    """Name the sign of the observation, and set a dial, whose bounds are 0 and 4, to 2 plus it."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Tuple(
        [gymnasium.spaces.Discrete(2), gymnasium.spaces.Box(0, 4, (1,))]
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.x = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.x, {}

    def step(self, action):
        reward = float(action[0] == (self.x[0] > 0)) - abs(float(action[1][0] - 2 - self.x[0]))
        return self.reset()[0], reward, False, False, {}


gymnasium.register("Follow-v0", Follow, max_episode_steps=10)


@pytest.fixture(scope="module", autouse=True)
def _short_critic_warmup():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(success_agent, "CRITIC_WARMUP", 64)
        yield


@pytest.fixture(scope="module")
def dash(tmp_path_factory):
    """A folder with the `demos` of a sparse task, and `scores` for them."""
    folder = tmp_path_factory.mktemp("dash")
    rows = pd.read_parquet(demonstrate(folder, 0.6))[["episode_id", "step"]]
    rows.assign(confidence=np.linspace(0.1, 1, len(rows))).to_parquet(folder / "scores")
    return folder


@pytest.fixture(scope="module", params=QUICK)
def algorithm(request):
    """A learner's name, and after any colon the form of it that the case tries."""
    return request.param


@pytest.fixture(scope="module")
def given(algorithm, request):
    goals = algorithm.startswith(("her", "goal"))
    return request.getfixturevalue("dash" if ":" in algorithm else "maze" if goals else "hopper")


@pytest.fixture(scope="module")
def whole(algorithm, given, tmp_path_factory):
    """The output of one uninterrupted run, with which several tests compare."""
    out = tmp_path_factory.mktemp("whole") / "out"
    training = trained(algorithm, given, out, checkpoints=True, workers=1)
    assert training == json.loads((out / "training.json").read_text())
    return out


def task_of(folder):
    return Table(folder / "demos").task.model_dump(include={"env", "env_args"})


def inputs_of(algorithm, folder):
    """All of the folder's inputs that the case reads."""
    learner = LEARNERS[algorithm.partition(":")[0]]
    read = learner.inputs_read(learner.parse(QUICK[algorithm], None))
    names = {"demos": "demos", "augmentations": "rollouts", "scores": "scores"}
    return {k: folder / name for k, name in names.items() if k in read and (folder / name).exists()}


def trained(algorithm, folder, out, **settings):
    options = task_of(folder) | inputs_of(algorithm, folder) | QUICK[algorithm] | settings
    return demograft.train(algorithm.partition(":")[0], out=out, **options)


def weights(out):
    return np.concatenate(list(demograft.load_policy(out).weights.values()), axis=None)


def test_its_losses_have_torchs_gradients(algorithm, given, tmp_path, monkeypatch):
    """No step is taken, so that both runs see the same weights and rows throughout."""
    runs = []

    def noted(weights, gradient, *_):
        runs[-1].append(to_numpy(gradient).copy())
        return True

    for kind in (Weights, TorchWeights):
        monkeypatch.setattr(kind, "adam", noted)
    short = {"steps": 5} if QUICK[algorithm]["steps"] < 1000 else {}
    short |= {"clone_steps": 3} if "clone_steps" in QUICK[algorithm] else {}
    for device in (None, "cpu"):
        runs.append([])
        monkeypatch.setattr(LearnerSettings, "torch_device", device)
        trained(algorithm, given, tmp_path / str(device), curve_points=0, workers=1, **short)
    assert len(runs[0]) == len(runs[1]) > 4
    for ours, theirs in zip(*runs):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=2e-3 * abs(theirs).max())


def test_every_learner_has_a_case():
    assert LEARNERS.keys() <= QUICK.keys()


@pytest.mark.slow
def test_other_workers_and_a_stop_after_every_checkpoint_change_no_byte(
    algorithm, given, whole, tmp_path, monkeypatch
):
    stop_after_each_checkpoint(monkeypatch)
    stops = 0
    while not (tmp_path / "broken").exists() and stops < 20:
        try:
            trained(algorithm, given, tmp_path / "broken", checkpoints=True, workers=2)
        except KeyboardInterrupt:
            stops += 1
    assert stops >= (7 if "clone_steps" in QUICK[algorithm] else 2 if algorithm == "td3_bc" else 5)
    assert contents(tmp_path / "broken") == contents(whole)


@pytest.mark.slow
def test_the_seed_and_each_input_that_is_read_change_the_policy(algorithm, given, whole, tmp_path):
    optional = inputs_of(algorithm, given).keys() - {"demos"}
    changes = [{"seed": 1}]
    if "scores" in optional:
        scores = pd.read_parquet(given / "scores")
        scores.assign(confidence=1 - scores["confidence"] / 2).to_parquet(tmp_path / "scores")
        changes.append({"scores": tmp_path / "scores"})
    if "augmentations" in optional and algorithm != "bc":  # which would refuse to go without them
        changes.append({"augmentations": None})
    for change in changes:
        trained(algorithm, given, tmp_path / "out", curve_points=0, **change)
        assert not np.array_equal(weights(tmp_path / "out"), weights(whole)), change


@pytest.mark.slow
def test_the_saved_policy_is_the_one_last_measured(algorithm, given, whole):
    training = json.loads((whole / "training.json").read_text())
    least, most = (0, 0) if "bc" in algorithm else (1200, QUICK[algorithm]["steps"])
    assert least <= training["simulator_steps"] <= most
    variants = training["settings"].get("variants", {})
    again = demograft.evaluate(
        whole, **task_of(given), episodes=2, seed=CURVE_SEED, variants=variants
    )
    returns = [value for each in again.get("variants", [again]) for value in each["returns"]]
    assert np.mean(returns) == training["curve"][-1]["return"]


@pytest.mark.parametrize("steps", [1, 70, 512])
@pytest.mark.parametrize("name", ["ppo", "graft", "gail", "sac", "context_sac"])
def test_no_learner_simulates_more_than_its_steps(name, steps, hopper, tmp_path, monkeypatch):
    """Their rounds, scouts, noise search and guard are at the defaults, which suit long runs."""
    taken, step = [], Simulator.step
    monkeypatch.setattr(Simulator, "step", lambda *args: taken.append(len(args[1])) or step(*args))
    monkeypatch.setattr(Task, "reports_success", False)  # which is found out by playing
    options = {"env": "Hopper-v5", "out": tmp_path / "out", "steps": steps, "curve_points": 0}
    if "sac" in name:
        options["update_ratio"] = 0.01
    elif name != "ppo":
        options |= {"demos": hopper / "demos", "clone_steps": 1}
    training = demograft.train(name, **options)
    assert sum(taken) == training["simulator_steps"] <= steps
    assert steps < 512 or sum(taken) > 200


@pytest.mark.slow
def test_ppo_and_then_bc_learn_a_task_with_hybrid_actions(tmp_path):
    env = {"env": "Follow-v0"}
    settings = {
        "steps": 12_800,
        "simulations": 8,
        "gamma": 0.0,
        "learning_rate": 1e-2,
        "curve_episodes": 20,
    }
    curve = demograft.train("ppo", **env, out=tmp_path / "ppo", **settings)["curve"]
    assert curve[0]["return"] < 3
    assert curve[-1]["return"] > 9
    demograft.record(tmp_path / "ppo", **env, episodes=30, out=tmp_path / "demos")
    demograft.train("bc", **env, demos=tmp_path / "demos", out=tmp_path / "bc", steps=600)
    assert demograft.evaluate(tmp_path / "bc", **env, seed=1000)["mean_return"] > 9


def test_graft_draws_its_starts_by_score_and_a_share_from_resets(hopper, tmp_path, monkeypatch):
    demos = pd.read_parquet(hopper / "demos")
    demos[["episode_id", "step"]].assign(confidence=(demos["step"] == 5) * 1.0).to_parquet(
        tmp_path / "scores"
    )
    starts, step = [], Simulator.step

    def watched(self, ids, action):
        starts.extend(map(tuple, self.states(ids)["qpos"]))
        return step(self, ids, action)

    monkeypatch.setattr(Simulator, "step", watched)
    settings = GROWN | {"branch_steps": 1, "reset_steps": 1, "reset_share": 0.25, "own_share": 0}
    settings |= {"weight_floor": 0, "curve_points": 0, "noise": 0.3, "validation_share": 0}
    demograft.train(
        "graft",
        env="Hopper-v5",
        demos=hopper / "demos",
        scores=tmp_path / "scores",
        out=tmp_path / "out",
        **settings,
    )
    steps = pd.Series(starts).map(dict(zip(map(tuple, matrix(demos["qpos"])), demos["step"])).get)
    assert set(steps.dropna()) == {5}
    assert steps.isna().mean() == pytest.approx(0.25, abs=0.04)


def test_branches_start_where_the_noiseless_policy_has_been(hopper):
    run, ids = make_run("Hopper-v5", None, Table(hopper / "demos")), np.arange(64)
    policy, settings = demograft.load_policy(hopper / "policy"), {"reset_share": 0, "own_share": 1}
    starts = Branches(run, demograft.GraftSettings(**settings), policy)
    alone = run.task.simulator(starts.scouts)
    alone.restore(ids[:4], starts.own.simulator.states(ids[:4]), 9, None)
    starts.begin_round(9)
    visited = np.concatenate([step.observation for step in roll_out(alone, policy, None)])
    np.testing.assert_array_equal(starts.own.states["qpos"][-36:, 1:], visited[:, :5])
    starts.begin_round(256)
    starts.restart(ids)
    begun = set(map(tuple, starts.simulator.states(ids)["qpos"]))
    assert begun <= set(map(tuple, starts.own.states["qpos"]))
    assert not begun & set(map(tuple, run.inputs.demos.read(["qpos"])["qpos"]))


@pytest.mark.parametrize(
    ("cost", "expected"), [(0, graft_return.BLIND_NOISE), (0.001, 0.75), (1, 0.3), (1000, 0.115)]
)
def test_noise_is_as_high_as_the_task_bears(hopper, cost, expected):
    """Hopper earns 1 a step, less cost × 3σ², so a cost of 1 takes a quarter at σ ≈ 0.3."""
    arguments = {"forward_reward_weight": 0, "ctrl_cost_weight": cost}
    arguments |= {"healthy_z_range": [-9, 9], "healthy_angle_range": [-99, 99]}
    demos, settings = Table(hopper / "demos"), demograft.GraftSettings(weight_floor=0)
    run = make_run("Hopper-v5", arguments, demos, None, np.arange(demos.rows) < 3)
    policy, reward = Policy.new(run.task.spec, [], 0, run.rng), make_reward(run, settings)
    found = graft_return.tolerated_noise(
        run, run.task.simulator(3), policy, reward, DemoStates(run, settings)
    )
    assert found == pytest.approx(expected, rel=0.1)
    assert run.simulator_steps == 3 * graft_return.STEPS_PER_STATE


def test_an_update_ends_once_the_policy_has_moved_too_far(hopper, tmp_path):
    fast = {"learning_rate": 0.02, "epochs": 10, "steps": 256, "curve_points": 1}
    moved = []
    for limit in (1e-9, 1e9):
        trained("ppo", hopper, tmp_path / "out", max_kl=limit, **fast)
        moved.append(np.abs(demograft.load_policy(tmp_path / "out").weights["bias.0"]).max())
    assert moved[0] == pytest.approx(0.02, rel=0.01)  # one step of Adam
    assert moved[1] > 0.05
    assert ppo.approximate_kl(np.log([2.0, 0.5])) == pytest.approx(0.25)


@pytest.mark.slow
def test_cloning_weights_rows_by_count_and_confidence(hopper_episodes, tmp_path):
    """One state, constant in every column, with the action +1 three times and -1 once."""
    state = hopper_episodes[0]["observation"][0]
    np.save(tmp_path / "rows.npy", [[*state, *[action] * 3] for action in (1, 1, -1, 1)])
    rows = loaded(tmp_path / "rows.npy", tmp_path / "demos")
    rows[["episode_id", "step"]].assign(confidence=[1 / 9, 1.0]).to_parquet(tmp_path / "scores")
    scores = tmp_path / "scores"
    for options, expected in (
        ({}, 0.5),
        ({"scores": scores}, -0.5),
        ({"distinct": True}, 0),
        ({"scores": scores, "filtered": True}, -1),
    ):
        demograft.train(
            "bc",
            env="Hopper-v5",
            demos=tmp_path / "demos",
            out=tmp_path / "out",
            steps=700,
            curve_points=0,
            **options,
        )
        np.testing.assert_allclose(
            demograft.load_policy(tmp_path / "out").predict(state)[0], expected, atol=0.05
        )


def test_rescaling_the_critic_changes_no_value():
    rng = np.random.default_rng(0)
    critic, inputs = ValueCritic([3, 8], rng, None), rng.standard_normal((10, 3), np.float32)
    before = critic.value(inputs)
    critic.rescale(rng.normal(50, 20, 1000))
    np.testing.assert_allclose(critic.statistics[:2], [50, 20], rtol=0.05)
    np.testing.assert_allclose(critic.value(inputs), before, atol=1e-4)


def test_rows_are_drawn_in_proportion():
    drawn = WeightedRows(np.array([0, 1, 0, 3, 0])).draw(np.random.default_rng(0), 20_000)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=5) / 20_000, [0, 0.25, 0, 0.75, 0], atol=0.01
    )


def test_cuda_trains_and_resumes_or_is_refused_by_name(algorithm, given, tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        with pytest.raises(DemograftError, match="device: torch finds no CUDA device"):
            trained(algorithm, given, tmp_path / "out", device="cuda")
        return
    cpu, cuda = (
        trained(algorithm, given, tmp_path / name, device=name) for name in ("cpu", "cuda")
    )
    stop_after_each_checkpoint(monkeypatch)
    while not (tmp_path / "broken").exists():
        with contextlib.suppress(KeyboardInterrupt):
            trained(algorithm, given, tmp_path / "broken", device="cuda")
    assert contents(tmp_path / "broken") == contents(tmp_path / "cuda")
    assert cuda["curve"][-1]["return"] == pytest.approx(cpu["curve"][-1]["return"], rel=0.3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("learner", "part"),
    [
        ("atd3", {"encoder": "gru", "value_bias_states": 4}),
        ("sac", {"encoder": "cnn", "impedance": True}),
        ("her", {"base": "ddpg", "clone_weight": 0.1}),
        ("goal_gail", {"base": "sac", "intrinsic": ["entropy", "mutual_information"]}),
        ("context_sac", {"mode": "ccm"}),
    ],
)
def test_the_optional_parts_train_on_cuda(learner, part, hopper, maze, tmp_path):
    given = maze if learner in ("her", "goal_gail") else hopper
    cpu, cuda = (
        trained(learner, given, tmp_path / name, device=name, **part) for name in ("cpu", "cuda")
    )
    assert cuda["curve"][-1]["return"] == pytest.approx(cpu["curve"][-1]["return"], rel=0.3)
