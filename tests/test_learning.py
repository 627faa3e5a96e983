import json
import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, loaded, matrix
from learning_parts import make_run, stop_after_each_checkpoint

import demograft
from demograft import DemograftError
from demograft.learning.algorithms import graft, ppo
from demograft.learning.curve import CURVE_SEED
from demograft.learning.inputs import WeightedRows
from demograft.learning.networks.critics import ValueCritic
from demograft.learning.networks.network import Network
from demograft.learning.registry import LEARNERS
from demograft.learning.rewards.compose import make_reward
from demograft.learning.starts import DemoStates, Starts
from demograft.policies.policy import Policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.simulator import Simulator
from demograft.trajectories.reader import Table

ROUNDS = {"steps": 1280, "simulations": 8, "round_steps": 32, "curve_points": 2}
# Seven simulations and one scout.
GROWN = {**ROUNDS, "simulations": 7, "clone_steps": 200, "critic_rounds": 1}
REPLAYED = {"steps": 1280, "update_ratio": 0.02, "warmup_steps": 400, "fill_steps": 200}
REPLAYED |= {"hidden": [16], "critic_hidden": [16], "batch_size": 32, "curve_points": 2}
QUICK = {
    "bc": {"steps": 500, "augmentation_share": 0.2},
    "ppo": ROUNDS,
    "graft": {**GROWN, "steps": 1280 + graft.STEPS_PER_STATE},
    **dict.fromkeys(("gail", "2iwil", "ic_gail"), GROWN),
    "td3_bc": {"steps": 150, "hidden": [16], "critic_hidden": [16], "curve_points": 2},
    **dict.fromkeys(("td3", "atd3", "sac"), REPLAYED),
    # Between them, these two have every part that a checkpoint has to hold.
    "her": REPLAYED | {"priority": "td_error", "branch_share": 0.5, "curve_episodes": 2},
    "goal_gail": REPLAYED | {"priority": "mutual_information", "gripper_columns": [2, 3]},
    "goal_bc": {"steps": 500, "hidden": [16]},
}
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


@pytest.fixture
def given(algorithm, request):
    return request.getfixturevalue("maze" if algorithm.startswith(("her", "goal")) else "hopper")


def task_of(folder):
    return Table(folder / "demos").task.model_dump(include={"env", "env_args"})


def trained(algorithm, folder, out, **settings):
    names = {"demos": "demos", "augmentations": "rollouts", "scores": "scores"}
    inputs = {key: folder / name for key, name in names.items()}
    return demograft.train(
        algorithm, **task_of(folder), out=out, **inputs, **QUICK[algorithm] | settings
    )


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_bytes_depend_on_the_seed_and_not_on_the_workers(algorithm, given, tmp_path):
    for name, options in {
        "one": {"workers": 1},
        "two": {"workers": 2},
        "other": {"seed": 1},
    }.items():
        trained(algorithm, given, tmp_path / name, **options)
    assert contents(tmp_path / "one") == contents(tmp_path / "two")
    assert (
        contents(tmp_path / "one")["policy.safetensors"]
        != contents(tmp_path / "other")["policy.safetensors"]
    )


@pytest.mark.parametrize("device", ["cpu"] + ["cuda"] * torch.cuda.is_available())
@pytest.mark.parametrize("algorithm", LEARNERS)
def test_a_run_stopped_after_every_checkpoint_ends_the_same(
    algorithm, device, given, tmp_path, monkeypatch
):
    trained(algorithm, given, tmp_path / "whole", checkpoints=True, device=device)
    stop_after_each_checkpoint(monkeypatch)
    stops = 0
    while not (tmp_path / "broken").exists() and stops < 20:
        try:
            trained(algorithm, given, tmp_path / "broken", checkpoints=True, device=device)
        except KeyboardInterrupt:
            stops += 1
    assert stops == (7 if "clone_steps" in QUICK[algorithm] else 2 if algorithm == "td3_bc" else 5)
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_the_saved_policy_is_the_one_last_measured(algorithm, given, tmp_path):
    training = trained(algorithm, given, tmp_path / "out")
    assert training == json.loads((tmp_path / "out/training.json").read_text())
    least, most = (0, 0) if "bc" in algorithm else (1280, QUICK[algorithm]["steps"])
    assert least <= training["simulator_steps"] <= most
    curve = {"episodes": 2, "seed": CURVE_SEED, "variants": training["settings"]["variants"]}
    again = demograft.evaluate(tmp_path / "out", **task_of(given), **curve)
    returns = [value for each in again.get("variants", [again]) for value in each["returns"]]
    assert np.mean(returns) == training["curve"][-1]["return"]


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
    settings |= {"weight_floor": 0, "curve_points": 0, "noise": 0.3}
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
    starts = Starts(run, graft.GraftSettings(**settings), policy)
    alone = run.task.simulator(starts.scouts)
    alone.restore(ids[:4], starts.own.simulator.states(ids[:4]), 9, None)
    starts.scout(9)
    visited = np.concatenate([step.observation for step in roll_out(alone, policy, None)])
    np.testing.assert_array_equal(starts.own.states["qpos"][-36:, 1:], visited[:, :5])
    starts.scout(256)
    starts.restart(ids)
    begun = set(map(tuple, starts.simulator.states(ids)["qpos"]))
    assert begun <= set(map(tuple, starts.own.states["qpos"]))
    assert not begun & set(map(tuple, run.inputs.demos.read(["qpos"])["qpos"]))


@pytest.mark.parametrize(
    ("cost", "expected"), [(0, graft.BLIND_NOISE), (0.001, 0.75), (1, 0.3), (1000, 0.115)]
)
def test_noise_is_as_high_as_the_task_bears(hopper, cost, expected):
    """Hopper earns 1 a step, less cost × 3σ², so a cost of 1 takes a quarter at σ ≈ 0.3."""
    arguments = {"forward_reward_weight": 0, "ctrl_cost_weight": cost}
    arguments |= {"healthy_z_range": [-9, 9], "healthy_angle_range": [-99, 99]}
    demos, settings = Table(hopper / "demos"), graft.GraftSettings(weight_floor=0)
    run = make_run("Hopper-v5", arguments, demos, None, np.arange(demos.rows) < 3)
    policy, reward = Policy.new(run.task.spec, [], 0, run.rng), make_reward(run, settings)
    found = graft.tolerated_noise(
        run, run.task.simulator(3), policy, reward, DemoStates(run, settings)
    )
    assert found == pytest.approx(expected, rel=0.1)
    assert run.simulator_steps == 3 * graft.STEPS_PER_STATE


def test_an_update_ends_once_the_policy_has_moved_too_far(hopper, tmp_path):
    fast = {"learning_rate": 0.02, "epochs": 10, "steps": 256, "curve_points": 1}
    moved = []
    for limit in (1e-9, 1e9):
        trained("ppo", hopper, tmp_path / "out", max_kl=limit, **fast)
        moved.append(np.abs(demograft.load_policy(tmp_path / "out").weights["bias.0"]).max())
    assert moved[0] == pytest.approx(0.02, rel=0.01)  # one step of Adam
    assert moved[1] > 0.05
    assert ppo.approximate_kl(torch.tensor([2.0, 0.5]).log()) == pytest.approx(0.25)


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
    critic, inputs = (
        ValueCritic([3, 8], rng, "cpu"),
        torch.randn(10, 3, generator=torch.manual_seed(0)),
    )
    before = critic.value(inputs)
    critic.rescale(rng.normal(50, 20, 1000))
    np.testing.assert_allclose(critic.statistics[:2], [50, 20], rtol=0.05)
    np.testing.assert_allclose(critic.value(inputs), before, atol=1e-4)


def test_descent_is_torchs_adam_with_clipping_and_stops_at_nan():
    ours, theirs = (
        Network({"x": np.float32([3, -2])}, "cpu"),
        torch.tensor([3.0, -2.0], requires_grad=True),
    )
    optimiser = torch.optim.Adam([theirs], 0.3)
    for _ in range(20):
        ours.optimiser_step(ours.weights["x"].pow(4).sum(), 0.3, max_norm=2.0)
        optimiser.zero_grad()
        theirs.pow(4).sum().backward()
        torch.nn.utils.clip_grad_norm_([theirs], 2.0)
        optimiser.step()
    torch.testing.assert_close(ours.weights["x"], theirs, atol=1e-4, rtol=0)
    with pytest.raises(DemograftError, match="NaN"):
        ours.optimiser_step(ours.weights["x"].sum() * math.nan, 0.3)


def test_rows_are_drawn_in_proportion():
    drawn = WeightedRows(np.array([0, 1, 0, 3, 0])).draw(np.random.default_rng(0), 20_000)
    np.testing.assert_allclose(
        np.bincount(drawn, minlength=5) / 20_000, [0, 0.25, 0, 0.75, 0], atol=0.01
    )


@pytest.mark.parametrize("algorithm", LEARNERS)
def test_cuda_trains_or_is_refused_by_name(algorithm, given, tmp_path):
    if not torch.cuda.is_available():
        with pytest.raises(DemograftError, match="device: torch finds no CUDA device"):
            trained(algorithm, given, tmp_path / "out", device="cuda")
        return
    cpu, cuda = (
        trained(algorithm, given, tmp_path / name, device=name) for name in ("cpu", "cuda")
    )
    assert cuda["curve"][-1]["return"] == pytest.approx(cpu["curve"][-1]["return"], rel=0.3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("algorithm", "part"),
    [
        ("atd3", {"encoder": "gru", "value_bias_states": 4}),
        ("sac", {"encoder": "cnn", "impedance": True}),
        ("her", {"base": "ddpg", "clone_weight": 0.1}),
        ("goal_gail", {"base": "sac", "intrinsic": ["entropy", "mutual_information"]}),
        ("context_sac", {"mode": "ccm"}),
    ],
)
def test_the_optional_parts_train_on_cuda(algorithm, part, given, tmp_path):
    cpu, cuda = (
        trained(algorithm, given, tmp_path / name, device=name, **part) for name in ("cpu", "cuda")
    )
    assert cuda["curve"][-1]["return"] == pytest.approx(cpu["curve"][-1]["return"], rel=0.3)
