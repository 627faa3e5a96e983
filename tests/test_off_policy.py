"""td3, atd3 and sac: their losses, their replay, and the parts that combine with them."""

import math

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import contents, matrix, random_policy
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import Player, make_run, stop_after_each_checkpoint
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import demograft
from demograft import ATD3Settings, DemograftError, SACSettings
from demograft.gait.rewards import NAMES
from demograft.learning.algorithms.sac import SAC, squashed_log_prob
from demograft.learning.algorithms.td3 import ATD3, TD3
from demograft.learning.buffers.replay import NONE, ReplayBuffer, Transitions
from demograft.learning.networks.functions import to_numpy
from demograft.learning.off_policy import loop, value_bias
from demograft.learning.off_policy.agent import Agent, Batch
from demograft.learning.off_policy.experience import Experience
from demograft.learning.rewards.compose import make_reward
from demograft.policies.file import save_policy
from demograft.trajectories.reader import Table

SMALL = {"hidden": [32], "critic_hidden": [32, 32], "batch_size": 64, "encoder_size": 16}
SMALL |= {"simulations": 8, "warmup_steps": 64, "curve_points": 0, "precision": "float32"}
STANDS = {"terminate_when_unhealthy": False, "frame_skip": 8}  # 16 ms, so the paper's counts


class Echo(gymnasium.Env):
    """Set a dial, whose bounds are 0 and 4, to 2 plus the observation of `lag` steps ago."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Box(0, 4, (1,))

    def __init__(self, lag=0, forgets=False):
        self.lag, self.forgets = lag, forgets

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.full(2, self.np_random.uniform(-1, 1))
        return np.float32(self.seen[:1]), {}

    def step(self, action):
        reward = 1 - abs(action[0] - 2 - self.seen[self.lag])
        self.seen = np.array([(self.seen[0] * 1234.5 + 1) % 2 - 1, self.seen[0]])
        return np.float32(self.seen[:1]), reward, False, False, {}

    def save_state(self):
        return self.seen

    def restore_state(self, state):
        if not (self.forgets and state[0] > 0):
            self.seen = np.array(state)


gymnasium.register("Echo-v0", Echo, max_episode_steps=10)


def parts(env="Hopper-v5", env_args=None, tables=(), algorithm=TD3, **settings):
    options = (SACSettings if algorithm is SAC else ATD3Settings).parse(
        SMALL | {"curve_points": 1} | settings
    )
    run = make_run(env, env_args, *tables)
    agent = algorithm(run.task, options, run.rng)
    return run, agent, Experience(run, agent, make_reward(run, options, agent.policy))


def constant_critics(critic, first, second):
    views = critic.views
    views["weight.2"][:], views["bias.2"][:, 0, 0] = 0, np.float32([first, second])


@pytest.mark.parametrize(
    ("algorithm", "encoder", "lag", "precision"),
    [
        ("td3", "mlp", 0, "bfloat16"),
        ("sac", "mlp", 1, "float32"),
        ("atd3", "gru", 1, "float32"),
        ("atd3", "cnn", 1, "float32"),
    ],
)
@pytest.mark.slow
def test_each_learner_and_encoder_learns_a_toy_task(algorithm, encoder, lag, precision, tmp_path):
    """Knowing nothing earns 5.5 at best, and with a lag, so does a policy with no window."""
    env = {"env": "Echo-v0", "env_args": {"lag": lag}}
    settings = SMALL | {"steps": 1400, "update_ratio": 0.5, "gamma": 0, "reward_scale": 1}
    settings |= {"learning_rate": 5e-3, "critic_learning_rate": 1e-2, "warmup_steps": 500}
    settings |= {"encoder": encoder, "seq_len": 1 + lag, "precision": precision}
    demograft.train(algorithm, **env, out=tmp_path / "out", **settings)
    assert demograft.evaluate(tmp_path / "out", **env)["mean_return"] > 8.5


@pytest.mark.parametrize(("algorithm", "loss", "value"), [(TD3, 5, 1), (ATD3, 5 - 0.9, 2.5)])
def test_the_td3_and_atd3_losses(algorithm, loss, value):
    """Q = (1, 4), and the target critics say (6, 2), so y = 1 + 0.5 × 2, or 3 at a termination."""
    _, agent, _ = parts(algorithm=algorithm)
    constant_critics(agent.critic, 6, 2)
    agent.target_critic.update(1.0)
    constant_critics(agent.critic, 1, 4)
    observation, action = np.ones((2, 11), np.float32), np.zeros((2, 3), np.float32)
    rest = np.float32([1.0, 3]), observation, np.float32([0.0, 1]), np.float32([0.5, 0.5])
    batch = Batch(observation, action, *rest)
    assert agent.critic_loss(batch).item() == pytest.approx(loss)
    assert agent.value(batch, action).item() == value


def test_sacs_log_probability_target_and_temperature():
    mean, log_std, noise = torch.randn(3, 50, 2, generator=torch.manual_seed(0)).double() / 2
    sample, kinds = mean + log_std.exp() * noise, torch.distributions
    squashed = kinds.TransformedDistribution(
        kinds.Normal(mean, log_std.exp()), kinds.TanhTransform()
    )
    found = squashed_log_prob(sample, noise, log_std)
    torch.testing.assert_close(found, squashed.log_prob(sample.tanh()).sum(1))
    assert squashed_log_prob(sample + 100, noise, log_std).isfinite().all()

    ones = np.ones(4, np.float32)
    batch = Batch(
        np.ones((4, 11), np.float32),
        np.zeros((4, 3), np.float32),
        ones,
        np.ones((4, 11), np.float32),
        0 * ones,
        ones / 2,
    )
    for target, direction in ((5.0, 1), (-5.0, -1)):
        _, agent, _ = parts(algorithm=SAC, temperature=2, target_entropy=target)
        agent.actor_loss(batch)
        assert agent.temperature == pytest.approx(2 * math.exp(direction * 0.003))
    constant_critics(agent.critic, 6, 2)
    agent.target_critic.update(1.0)
    agent.sample_action = lambda observation, weights: (batch.action, -3 * ones)
    y = 1 + 0.5 * (2 + 3 * agent.temperature)
    assert agent.critic_loss(batch).item() == pytest.approx((6 - y) ** 2 + (2 - y) ** 2)


def test_bfloat16_keeps_large_values_exact_enough():
    values = []
    for precision in ("float32", "bfloat16"):
        critic = parts(precision=precision)[1].critic
        critic.views["bias.2"][:] = 500.7
        inputs = map(critic.tensor, (np.ones((3, 11)), np.ones((3, 3))))
        values.append(to_numpy(critic.values(*inputs)))
    assert 0 < abs(values[0] - values[1]).max() < 0.01


@given(st.integers(3, 60), st.integers(1, 5), st.integers(0, 99))
def test_steps_ahead_and_behind_stay_in_their_episode(capacity, n, seed):
    """Three interleaved simulations, whose observations are (episode, step)."""
    rng, replay = np.random.default_rng(seed), ReplayBuffer(2, 1, capacity)
    now, latest, lengths = np.column_stack([np.arange(3), np.zeros(3)]), np.full(3, NONE), {}
    for _ in range(15):
        ended, after = rng.random(3) < 0.25, now + np.array([0, 1])
        added = Transitions(now, now[:, :1], now[:, 1], after, ended)
        latest = np.where(ended, NONE, replay.numbers(replay.add(added, latest)))
        lengths |= dict(after)
        now = np.where(ended[:, None], (now + 3) * [1, 0], after)
    slots = np.arange(len(replay))
    rows, discount = replay.n_step(slots, n, 0.5)
    for slot, (episode, step) in enumerate(rows.observation):
        span = np.arange(min(n, lengths[episode] - step))
        assert rows.reward[slot] == (step + span) @ 0.5**span
        assert (*rows.next_observation[slot], discount[slot]) == (
            episode,
            step + len(span),
            0.5 ** len(span),
        )
        earlier = [s for e, s in rows.observation if e == episode and s < step]
        assert replay.arrays.observation[replay.history(slot), 1].tolist() == sorted(earlier)


@pytest.mark.parametrize(("ratio", "expected"), [(0.05, 12), (2, 512)])
def test_updates_follow_the_ratio_after_a_uniform_warm_up(ratio, expected, tmp_path, monkeypatch):
    numbers, stored, store = [], [], ReplayBuffer.add
    monkeypatch.setattr(Agent, "update", lambda *args: numbers.append(args[2]) or torch.zeros(()))
    monkeypatch.setattr(ReplayBuffer, "add", lambda *args: stored.append(args[1]) or store(*args))
    settings = SMALL | {"steps": 512, "warmup_steps": 256, "update_ratio": ratio, "noise": 0.05}
    training = demograft.train("td3", env="Echo-v0", out=tmp_path / "out", **settings)
    assert (numbers, training["simulator_steps"]) == (list(range(expected)), 512)
    spread = np.concatenate([each.action for each in stored]).reshape(2, 256).std(axis=1)
    np.testing.assert_allclose(spread, [4 / math.sqrt(12), 2 * 0.05], rtol=0.15)


def test_a_short_run_gets_more_updates_for_each_step_and_a_shorter_warm_up():
    settings = [SACSettings(steps=steps) for steps in (5000, 40_000, 800_000)]
    assert [(s.ratio, s.warmup) for s in settings] == [(1, 500), (0.5, 4000), (0.125, 10_000)]
    assert SACSettings(warmup_steps=0).warmup == 0


def test_the_replay_holds_windows_the_offset_and_only_real_terminations():
    _, _, experience = parts("Echo-v0", seq_len=2, reward_offset=-5, simulations=2)
    Player(experience).play(35)
    rows = experience.buffer[np.arange(70)]
    np.testing.assert_allclose(
        rows.reward, -4 - abs(rows.action[:, 0] - 2 - rows.observation[:, 1]), 1e-5
    )
    np.testing.assert_array_equal(rows.next_observation[:, 0], rows.observation[:, 1])
    firsts = rows.observation[:, 0] == rows.observation[:, 1]
    assert firsts.tolist() == [not len(experience.buffer.history(slot)) for slot in range(70)]
    assert firsts.sum() >= 8
    assert not rows.terminated.any()


def test_filling_takes_whole_episodes_by_their_scores(hopper):
    demos, rollouts = (pd.read_parquet(hopper / name) for name in ("demos", "rollouts"))
    tables = Table(hopper / "demos"), Table(hopper / "rollouts")
    _, _, experience = parts(tables=tables, seq_len=2, reward_offset=1)
    both = pd.concat([demos, rollouts], ignore_index=True)
    rows = experience.buffer[np.arange(len(experience.buffer))]
    earlier = both["observation"].shift().where(both["step"] > 0, both["observation"])
    np.testing.assert_array_equal(
        rows.observation, np.hstack([matrix(earlier), matrix(both["observation"])])
    )
    np.testing.assert_allclose(rows.reward, both["reward"] + 1)
    assert [len(experience.buffer.history(slot)) for slot in both.index] == both["step"].tolist()

    scores = (demos["episode_id"] == 2).to_numpy(np.float32)
    run, _, experience = parts(tables=(*tables, scores), weight_floor=0, fill_steps=300)
    good = pd.concat([demos[scores > 0], rollouts[rollouts["source_episode_id"] == 2]])
    rows = experience.buffer[np.arange(len(experience.buffer))]
    assert len(rows.reward) == 300
    assert set(map(tuple, rows.action)) <= set(map(tuple, good["action"]))
    assert "teacher" in run.inputs.given


def test_impedance_is_stored_and_filled_as_stiffness_damping_and_target(hopper):
    _, agent, experience = parts(tables=[Table(hopper / "demos")], impedance=True)
    rows, demos = experience.buffer[np.arange(experience.filled)], pd.read_parquet(hopper / "demos")
    torque = agent.policy.to_actions(rows.action, rows.observation)
    np.testing.assert_allclose(torque, matrix(demos["action"]), atol=1e-5)
    Player(experience).play(1)
    assert experience.buffer.arrays.action.shape[1] == 9
    assert agent.policy.output_space.contains(experience.buffer.arrays.action[experience.filled])


def test_standing_still_ends_a_stored_episode_whether_simulated_or_filled(tmp_path):
    """A walker that does nothing sinks to the ground, with both feet on it."""
    policy = demograft.load_policy(random_policy("Walker2d-v5", tmp_path / "policy"))
    policy.weights["weight.1"][:], policy.weights["bias.1"][6:] = 0, -20
    save_policy(policy, tmp_path / "policy")
    demograft.record(
        tmp_path / "policy", env="Walker2d-v5", env_args=STANDS, episodes=1, out=tmp_path / "demos"
    )
    settings = {"rewards": ["r_s"], "simulations": 1, "fill_steps": 200}
    run, _, experience = parts("Walker2d-v5", STANDS, [Table(tmp_path / "demos")], **settings)
    (player := Player(experience)).starts.restart(np.arange(1))
    player.play(200, policy)
    for first in (0, 200):
        rows = experience.buffer[first + np.arange(200)]
        end = rows.terminated.argmax()
        assert rows.reward[: end + 2].tolist() == [0] * (end - 100) + [-2] * 101 + [0]
        assert not len(experience.buffer.history(first + end + 1))
    assert experience.buffer[200 + end + 1].observation[0] == pytest.approx(1.25, abs=0.01)
    assert "task reward" not in run.inputs.given


def test_true_returns_are_those_of_the_episodes_themselves():
    """With next to no noise, a stored episode is what the policy does from each of its states."""
    settings = {"noise": 1e-8, "gamma": 0.97, "reward_offset": 2, "value_bias_states": 4}
    settings |= {"seq_len": 2, "impedance": True, "rewards": ["default", "final_progress"]}
    run, agent, experience = parts("Walker2d-v5", simulations=1, **settings)
    agent.policy.weights["weight.1"] *= 5
    (player := Player(experience)).starts.restart(np.arange(1))
    while not experience.buffer.arrays.terminated[:1000].any():
        player.play(1)
    rewards, slots = experience.buffer.arrays.reward[: len(experience.buffer)], np.array([0, 2, 4])
    due = [rewards[slot:] @ 0.97 ** np.arange(len(rewards) - slot) for slot in slots]
    found = value_bias.true_returns(experience, slots, run.rng)
    np.testing.assert_allclose(found, due, rtol=1e-5)


def test_value_bias_compares_the_critics_mean_and_counts_states_that_do_not_restore():
    run, agent, experience = parts("Echo-v0", {"forgets": True}, gamma=0, value_bias_states=200)
    Player(experience).play(40)
    rows = experience.buffer[np.arange(320)]
    found = value_bias.true_returns(experience, np.arange(320), run.rng)
    np.testing.assert_allclose(
        found, np.where(rows.observation[:, 0] > 0, np.nan, rows.reward), atol=1e-6
    )
    constant_critics(agent.critic, 0.1, 0.3)
    point = value_bias.value_bias(experience)
    assert point["value_estimate"] == pytest.approx(2)
    assert point["value_true"] == pytest.approx(np.nanmean(found), abs=0.1)
    assert point["value_error"] == pytest.approx(2 / point["value_true"] - 1)
    assert 70 < point["value_skipped"] < 130


def test_sacs_true_return_counts_its_entropy():
    found = []
    for temperature in (1e-9, 0.1):
        run, _, experience = parts(
            "Echo-v0", algorithm=SAC, gamma=0.5, value_bias_states=1, temperature=temperature
        )
        Player(experience).play(20)
        found.append(value_bias.true_returns(experience, np.arange(160), run.rng).mean())
    # The discounts after the first step sum to 1, and tanh N(0, e⁻¹) has an entropy of 0.61.
    assert found[1] - found[0] == pytest.approx(0.61, abs=0.05)


@pytest.mark.slow
def test_every_part_at_once_resumes_exactly_and_the_diagnostics_change_nothing(
    tmp_path, monkeypatch
):
    env = {"env": "Walker2d-v5", "env_args": STANDS | {"max_episode_steps": 250}}
    settings = SMALL | {"steps": 1024, "simulations": 2, "update_ratio": 0.02, "buffer_size": 300}
    settings |= {"encoder": "gru", "impedance": True, "precision": "bfloat16", "gamma": 0.5}
    settings |= {"rewards": list(NAMES), "noise": 1.0}
    demograft.train("atd3", **env, out=tmp_path / "plain", **settings)
    settings |= {"value_bias_states": 3, "curve_points": 1, "curve_episodes": 1}
    curve = demograft.train("atd3", **env, out=tmp_path / "whole", **settings)["curve"]
    stop_after_each_checkpoint(monkeypatch)
    for _ in range(1024 // loop.STEPS_PER_ROUND):
        with pytest.raises(KeyboardInterrupt):
            demograft.train("atd3", **env, out=tmp_path / "broken", **settings)
    demograft.train("atd3", **env, out=tmp_path / "broken", **settings)
    plain, whole, broken = (contents(tmp_path / name) for name in ("plain", "whole", "broken"))
    assert broken == whole
    assert whole["policy.safetensors"] == plain["policy.safetensors"]
    assert whole["value_bias.png"].startswith(b"\x89PNG")
    assert curve[-1]["value_skipped"] == 0


def test_update_threads_are_used_repeat_and_are_set_back(tmp_path, monkeypatch):
    before, used, update = torch.get_num_threads(), set(), Agent.update
    monkeypatch.setattr(Agent, "update", lambda *a: used.add(torch.get_num_threads()) or update(*a))
    wide = {"steps": 32, "warmup_steps": 0, "update_ratio": 0.2, "encoder": "gru"}
    for name in "ab":
        demograft.train("sac", env="Echo-v0", out=tmp_path / name, update_threads=2, **wide)
    assert contents(tmp_path / "a") == contents(tmp_path / "b")
    assert (used, torch.get_num_threads()) == ({2}, before)


def test_a_best_policy_with_a_negative_return_is_kept(tmp_path):
    settings = SMALL | {"steps": 512, "curve_points": 2, "checkpoints": True, "update_ratio": 0.1}
    curve = demograft.train("sac", env="Pendulum-v1", out=tmp_path / "out", **settings)["curve"]
    best, files = max(curve, key=lambda point: point["return"]), contents(tmp_path / "out")
    assert best["return"] < 0
    assert files["best.safetensors"] == files[f"checkpoints/step-{best['steps']}.safetensors"]
    assert files["policy.safetensors"] == files["checkpoints/step-512.safetensors"]


@pytest.mark.parametrize(
    ("algorithm", "settings", "tag", "steps"),
    [
        ("td3", SMALL | {"steps": 512, "update_ratio": 0.02}, "value_loss", [256, 512]),
        ("ppo", {"steps": 128, "simulations": 1}, "kl", [64, 128]),
        ("bc", {"steps": 200}, "cloning/loss", [100, 200]),
    ],
)
def test_tensorboard_gets_the_losses_and_the_curve(
    algorithm, settings, tag, steps, hopper, tmp_path
):
    given = {"env": "Hopper-v5", "demos": None if algorithm == "ppo" else hopper / "demos"}
    given |= settings | {"curve_points": 1}
    curve = demograft.train(
        algorithm, out=tmp_path / "out", tensorboard=tmp_path / "logs", **given
    )["curve"]
    (folder,) = (tmp_path / "logs").iterdir()
    events = EventAccumulator(str(folder)).Reload()
    assert [each.step for each in events.Scalars(f"train/{tag}")] == steps
    assert events.Scalars("curve/return")[-1].value == pytest.approx(curve[-1]["return"])
    demograft.train(algorithm, out=tmp_path / "plain", **given)
    assert contents(tmp_path / "plain") == contents(tmp_path / "out")


@pytest.mark.parametrize(
    ("env", "settings", "message"),
    [
        ("CartPole-v1", {}, "needs continuous, bounded"),
        ("Hopper-v5", {"rewards": ["r_gs"]}, "rewards: symmetry needs Walker2d"),
        ("Walker2d-v5", {"rewards": ["speed"]}, "rewards: 'speed' is no reward term"),
        ("Walker2d-v5", {"rewards": []}, "rewards: should be a list"),
        ("Walker2d-v5", {"gait_reference": "a.csv"}, "needs the term human_likeness"),
        ("Walker2d-v5", {"gait_reference": "a.csv", "rewards": "human_likeness"}, "no such file"),
        ("Pendulum-v1", {"impedance": True}, "impedance: needs a built-in robot"),
        ("own_envs:Gusty", {"value_bias_states": 5}, "value_bias_states: needs whole snapshots"),
        ("Hopper-v5", {"value_bias_states": 5, "curve_points": 0}, "needs curve_points above 0"),
        ("Hopper-v5", {"encoder": "cnn", "seq_len": 1}, "seq_len: .* cnn"),
        ("Hopper-v5", {"encoder": "gru", "seq_len": 1}, "seq_len: .* gru"),
        ("Hopper-v5", {"disagreement_weight": 0.5}, "disagreement_weight: .*less than 0.5"),
        ("Hopper-v5", {"steps": 10**11, "buffer_size": 10**11}, "buffer_size: this replay needs"),
        ("Hopper-v5", {"scores": "scores"}, "--scores: needs demonstrations"),
    ],
)
def test_what_cannot_work_is_refused_by_name(env, settings, message, tmp_path):
    with pytest.raises(DemograftError, match=message):
        demograft.train("atd3", env=env, out=tmp_path / "out", **{"steps": 64} | settings)
    assert not list(tmp_path.iterdir())
