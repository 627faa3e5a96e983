"""Relabelling, goal rewards, priorities, the estimator and the discriminator."""

import math
from functools import partial
from types import SimpleNamespace

import numpy as np
import own_envs
import pytest
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import Player, make_run

import demograft
from demograft import DemograftError, GoalGAILSettings, HERSettings
from demograft.learning.algorithms import her
from demograft.learning.algorithms.goal_gail import GoalGAILReward
from demograft.learning.algorithms.her import EnergyPriority
from demograft.learning.buffers.replay import ReplayBuffer, Transitions
from demograft.learning.buffers.sampler import Priority, Sampler, SumTree, TDErrorPriority
from demograft.learning.hindsight.information import InformationPriority, MutualInformation
from demograft.learning.hindsight.sampler import Relabeller
from demograft.learning.off_policy.agent import Batch
from demograft.learning.rewards.gail import steepest_slope
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table

GLIDE, U_MAZE = "own_envs:Glide-v0", "PointMaze_UMaze-v3"
ACHIEVED, DESIRED = slice(0, 2), slice(2, 4)  # in both
SMALL = {"hidden": [32, 32], "critic_hidden": [64, 64], "batch_size": 64, "simulations": 4}
SMALL |= {"n_step": 1}
SMALL |= {"precision": "float32"}
JITTER = {"nearby_probability": 0.5}


def parts(env=GLIDE, env_args=None, demos=None, kind=HERSettings, ticks=0, **settings):
    options = kind.parse(SMALL | {"steps": 4000} | settings)
    run = make_run(env, env_args, demos and Table(demos))
    gail = partial(GoalGAILReward, run, options) if kind is GoalGAILSettings else None
    source = her.assemble(run, options, gail)
    agent = source.agent
    Player(source).play(ticks)
    source.renew_statistics()
    return run, agent, source


def episode(number, length):
    """After step t it has achieved (number, t + 1). Its own goal is (-1, -1)."""
    seen = np.zeros((length + 1, 7))
    seen[:, 0], seen[:, 1], seen[:, DESIRED] = number, np.arange(length + 1), -1
    rows = Transitions(
        seen[:-1], np.ones((length, 2)), np.zeros(length), seen[1:], np.zeros(length)
    )
    return rows, np.arange(length)


def stored(lengths, capacity=1000):
    episodes = ReplayBuffer(7, 2, capacity)
    for number, length in enumerate(lengths):
        episodes.add_episodes(*episode(number, length))
    return episodes


def relabelled(episodes, size=2000, **settings):
    rng, spec = np.random.default_rng(0), make_task(GLIDE).spec
    relabeller = Relabeller(episodes, spec, HERSettings(**settings))
    steps = relabeller.choose(rng.integers(len(episodes), size=size), rng)
    return relabeller.transitions(steps), steps.relabelled


@pytest.mark.parametrize(("settings", "share"), [({}, 0.8), ({"replay_k": 1}, 0.5)])
def test_the_relabelled_share_is_k_over_k_plus_1(settings, share):
    rows, _ = relabelled(stored([9, 9]), 20_000, **settings)
    assert (rows.observation[:, 2] >= 0).mean() == pytest.approx(share, abs=0.01)
    assert (relabelled(stored([9]), strategy="none")[0].observation[:, DESIRED] == -1).all()


@given(
    st.lists(st.integers(1, 12), min_size=1, max_size=8),
    st.integers(1, 40),
    st.sampled_from(["future", "final", "episode", "goal_first"]),
)
def test_goals_come_from_the_same_episode_even_once_the_ring_has_wrapped(lengths, capacity, kind):
    settings = {"goal_first": True} if kind == "goal_first" else {"strategy": kind}
    rows, new = relabelled(stored(lengths, capacity), **settings)
    number, step, from_episode, from_step = rows.observation[new, :4].astype(int).T
    assert (from_episode == number).all()
    np.testing.assert_array_equal(rows.observation[:, DESIRED], rows.next_observation[:, DESIRED])
    held = [(n, t) for n, length in enumerate(lengths) for t in range(length)][-capacity:]
    allowed = {
        (n, t, later + 1)
        for n, t in held
        for m, later in held
        if m == n and (kind == "episode" or later >= t)
        if kind != "final" or later + 1 == lengths[n]
    }
    found = set(zip(number, step, from_step))
    assert found <= allowed
    assert len(found) > 0.8 * len(allowed)


def test_drawing_the_goal_first_favours_early_steps():
    for goal_first, mean_step, mean_goal in ((False, 4.5, 7.75), (True, 2.25, 5.5)):
        rows, new = relabelled(stored([10]), 20_000, goal_first=goal_first)
        means = rows.observation[new][:, [1, 3]].mean(axis=0)
        np.testing.assert_allclose(means, [mean_step, mean_goal], atol=0.1)


def test_simulations_that_interleave_are_stored_as_whole_episodes_with_goals_in_every_window():
    _, _, source = parts(ticks=40, buffer_size=70, seq_len=2, replay_k=1e6, strategy="final")
    replay = source.buffer
    rows = source.sampler.single_steps(slots := np.arange(70))
    place, numbers = rows.observation[:, 7:9], replay.numbers(slots)
    ends = replay[replay.bounds(slots)[1]].next_observation[:, 7:9]
    for window in (rows.observation, rows.next_observation):
        np.testing.assert_array_equal(window[:, [2, 3, 9, 10]], np.tile(ends, 2))
    for slot, number in zip(slots, numbers):
        moves = replay[np.arange(number, replay.bounds(slot)[1] + 1)].action.sum(axis=0)
        np.testing.assert_allclose(place[slot] + 0.3 * moves, ends[slot], atol=1e-5)


WEIGHTED = {"goal_reward": "weighted", "terminal_eps": 0.5}
THRESHOLD = {"goal_reward": "threshold", "threshold": 0.55}


@pytest.mark.parametrize(
    ("settings", "rewards", "ends"),
    [
        ({}, [0, -1, -1], []),
        ({"goal_weight": 3, "reward_offset": 1}, [1, -2, -2], []),
        (THRESHOLD, [0, 0, -1], []),
        (THRESHOLD | {"distance": "L1"}, [0, -1, -1], []),
        (THRESHOLD | {"distance": "own_envs:sideways"}, [0, 0, 0], []),
        (THRESHOLD | {"threshold": [[0, 4], [200, 0]]}, [0, 0, 0], []),
        (THRESHOLD | {"threshold": [[0, 4], [110, 0]]}, [0, -1, -1], []),
        (WEIGHTED | {"terminal_eps": 0.6, "goal_weight": 2}, [2, 2, 0], [0, 1]),
        (WEIGHTED | {"terminal_eps": 0.1, "distance_weight": 2}, [0.9, -1, -2], [0]),
        (WEIGHTED | {"terminal_eps": 0.6, "with_termination": False}, [0, 1, 0], [1]),
    ],
)
def test_goal_rewards_come_from_the_next_achieved_goal(settings, rewards, ends):
    rows, _ = episode(0, 3)
    after = np.zeros((3, 7))
    after[:, DESIRED] = [[0.05, 0], [0.3, 0.4], [0, 1]]
    run, _, source = parts(**settings)
    run.simulator_steps, rows = 100, rows._replace(next_observation=after)
    rewarded = source.sampler.rewarded(rows, np.array([True, False, False]))
    np.testing.assert_allclose(rewarded.reward, rewards)
    assert np.flatnonzero(rewarded.terminated).tolist() == ends


def test_a_goal_in_a_wall_is_never_reached_if_only_feasible_ones_count():
    after = np.zeros((2, 8))
    after[:, :4] = [[-1, 0.6, -1, 0.7], [-1, 0.6, -1, 0.4]]
    rows = Transitions(after, None, None, after, np.zeros(2))
    for only, due in ((False, [1, 1]), (True, [1, 0])):
        sampler = parts(U_MAZE, **WEIGHTED, feasible_only=only)[2].sampler
        assert sampler.rewarded(rows, np.ones(2, bool)).reward.tolist() == due


def test_an_end_that_the_goal_caused_moves_with_the_goal():
    _, agent, source = parts(env_args={"stops": True})
    rows, ages = episode(0, 4)
    rows.next_observation[-1, DESIRED], rows.terminated[-1] = (0, 4), 1
    source.sampler.add_episodes(rows, ages)
    assert not source.buffer.arrays.terminated.any()
    drawn, _ = source.sampler.transitions(agent.rng.integers(4, size=200))
    np.testing.assert_array_equal(drawn.terminated, drawn.reward == 0)
    assert drawn.terminated[drawn.observation[:, 1] == 0].any()


def test_several_steps_keep_one_goal_and_stop_at_a_success_or_the_episodes_end():
    settings = WEIGHTED | {"distance_weight": 1, "n_step": 3, "gamma": 0.5, "strategy": "final"}
    source = parts(**settings, replay_k=1e6)[2]
    for number in range(2):
        source.buffer.add_episodes(*episode(number, 5))
    rows, discount = source.sampler.transitions(np.arange(5))
    due = [-4 - 3 / 2 - 2 / 4, -3 - 2 / 2 - 1 / 4, -2 - 1 / 2 + 1 / 4, -1 + 1 / 2, 1]
    np.testing.assert_allclose(rows.reward, due)
    assert discount.tolist() == [1 / 8, 1 / 8, 1 / 8, 1 / 4, 1 / 2]
    assert rows.next_observation[:, 1].tolist() == [3, 4, 5, 5, 5]
    assert rows.terminated.tolist() == [False, False, True, True, True]


def test_a_zero_action_stays_at_its_goal_and_succeeds():
    source = parts(**WEIGHTED, zero_action_probability=0.25, n_step=2)[2]
    source.buffer.add_episodes(*episode(0, 9))
    rows, _ = source.sampler.transitions(np.arange(4000) % 9)
    resting = rows.take((rows.action == 0).all(axis=1))
    assert len(resting.reward) == pytest.approx(1000, rel=0.1)
    np.testing.assert_array_equal(resting.observation, resting.next_observation)
    np.testing.assert_array_equal(resting.observation[:, ACHIEVED], resting.observation[:, DESIRED])
    assert (resting.reward == 1).all()


@pytest.mark.parametrize("feasible", [False, True])
def test_a_share_of_the_goals_is_moved(feasible):
    settings = {"perturb_to_feasible": True} if feasible else {"perturb_scale": 0.7}
    source = parts(
        U_MAZE, {"max_episode_steps": 3}, ticks=3, strategy="final", **settings, **JITTER
    )[2]
    goals = source.sampler.choose_goals(np.zeros(4000, int)).goals
    reached = source.buffer[source.buffer.bounds(np.zeros(1, int))[1]].next_observation[:, ACHIEVED]
    moved = goals[(goals != reached).any(axis=1)]
    assert len(moved) == pytest.approx(2000, rel=0.05)
    np.testing.assert_allclose(moved.std(axis=0), 0.8 / 12**0.5 if feasible else 0.7, rtol=0.06)
    assert (np.round(moved) == np.round(reached)).all() == feasible


def test_straying_from_the_stored_action_costs_only_for_goals_many_cells_away():
    seen = np.zeros((2, 8))
    seen[:, :4] = [[-1, 1, -1, -1], [-1, 1, 1, 1]]  # 6 cells around the wall, and 2 along it
    _, agent, source = parts(U_MAZE, nearby_action_penalty=0.001, cells_apart=2)
    action = agent.policy.act(seen, None).action + np.array([0.3, 0.4])
    rows = source.sampler.rewarded(Transitions(seen, action, None, seen, np.zeros(2)), True)
    np.testing.assert_allclose(rows.reward, [-0.0005, 0], atol=1e-8)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=20).filter(any))
def test_a_sum_tree_draws_in_proportion(values):
    tree, places = SumTree(ReplayBuffer(1, 1, len(values))), np.arange(len(values))
    tree.set(places, 5.0)
    tree.set(places, np.array(values))
    shares = (
        np.bincount(tree.draw(np.random.default_rng(0), 20_000), minlength=len(values)) / 20_000
    )
    np.testing.assert_allclose(shares, np.divide(values, sum(values)), atol=0.015)
    assert not shares[np.equal(values, 0)].any()


def drawn_shares(priority, held):
    return np.bincount(priority.draw(np.random.default_rng(0), 40_000), minlength=held) / 4e4


def test_episodes_are_drawn_by_the_energy_that_their_object_gained():
    paths = np.zeros((5, 3, 4))  # x, y, z and an angle, over two steps of 0.1 s
    paths[1, :, 0] = [0, 0.04, 0.08]  # ½·0.4², once
    paths[2, :, 2] = [0, 0.01, 0.01]  # 9.81·0.01 + ½·0.1²
    paths[3, :, 3] = [math.pi - 0.03, 0.03 - math.pi, 0.03 - math.pi]  # ½·0.6², across ±π
    paths[4, :, 1] = [0, 9, 9]  # clipped
    buffer, zeros = ReplayBuffer(4, 1, 16), np.zeros(10)
    before, after = paths[:, :2].reshape(10, 4), paths[:, 1:].reshape(10, 4)
    energy = EnergyPriority(buffer, np.arange(3), np.array([3]), 0.1)
    rows = Transitions(before, zeros[:, None], zeros, after, zeros)
    energy.add(buffer.add_episodes(rows, np.arange(10) % 2))
    due = np.array([0, 0.08, 0.1031, 0.18, 0.5]) + 0.01
    np.testing.assert_allclose(energy.values[:10], np.repeat(due, 2) / 2, 1e-4)
    np.testing.assert_allclose(
        drawn_shares(energy, 10), np.repeat(due / due.sum(), 2) / 2, atol=0.01
    )


def test_td_errors_decide_the_draws_and_the_weights_undo_that():
    priority, slots = TDErrorPriority(ReplayBuffer(1, 1, 4)), np.arange(3)
    priority.add(slots)
    priority.update(slots, np.array([1, 32, 243]))
    priority.add(np.array([3]))
    np.testing.assert_allclose(drawn_shares(priority, 4), np.array([1, 8, 27, 27]) / 63, atol=0.01)
    np.testing.assert_allclose(
        priority.importance_weights(slots, 0), np.array([1, 8, 27]) ** -0.4, 1e-5
    )
    np.testing.assert_allclose(priority.importance_weights(slots, 1), [1, 1 / 8, 1 / 27], 1e-5)


def test_updates_feed_their_errors_back_and_are_weighted():
    _, agent, source = parts(ticks=20, priority="td_error", reward_scale=50)
    for number in range(2):
        for batch in source.batches(1):
            weighted, plain = (
                agent.critic_loss(batch),
                agent.critic_loss(batch._replace(weight=None)),
            )
            assert (weighted.item() < 0.99 * plain.item()) == (number == 1)
    assert source.sampler.priority.values.max() == pytest.approx(50**0.6, rel=0.01)


def test_episodes_are_drawn_by_their_rank():
    estimator = SimpleNamespace(of_steps=lambda rows: np.array([0.1, 900, 0, 0.2]) * 1e-7)
    ranked = InformationPriority(stored([1] * 4), estimator)
    ranked.add(np.arange(4))
    np.testing.assert_allclose(drawn_shares(ranked, 4), np.array([3, 7, 1, 5]) / 16, atol=0.01)


def walks(rng, follows):
    """Column 4 wanders, and column 0 follows it or wanders apart."""
    seen = rng.normal(size=(21, 7))
    seen[:, 0] = seen[:, 4] if follows else seen[:, 0]
    return episode(0, 20)[0]._replace(observation=seen[:-1], next_observation=seen[1:])


def test_the_estimator_ranks_dependent_above_independent_data_and_is_saved(tmp_path):
    rng, episodes = np.random.default_rng(0), stored([])
    estimator = MutualInformation(np.array([4]), np.array([0]), rng)
    for follows in [True, False] * 20:
        episodes.add_episodes(rows := walks(rng, follows), np.arange(20))
        estimator.observe(rows)
    for _ in range(200):
        estimator.update(Sampler(None, None, None, Priority(episodes)), None)
    held, loose = walks(rng, True), walks(rng, False)
    assert estimator.of_steps(held).mean() > 0.3 + estimator.of_steps(loose).mean()
    still = held.next_observation.copy()
    still[:, 0] = held.observation[:, 0]
    np.testing.assert_allclose(estimator(held._replace(next_observation=still)), -1, atol=1e-3)

    estimator.save(tmp_path)
    again = MutualInformation(np.array([4]), np.array([0]), rng, start=tmp_path)
    again.observe(loose)
    np.testing.assert_array_equal(again.of_steps(held), estimator.of_steps(held))
    with pytest.raises(DemograftError, match=r"takes 2 values.*have 3"):
        MutualInformation(np.array([4, 5]), np.array([0]), rng, start=tmp_path)


def test_intrinsic_rewards_follow_their_schedules():
    settings = {"base": "sac", "goal_weight": 0, "gripper_columns": [0, 1]}
    settings |= {"mi_weight": [[0, 2], [10, 0]], "entropy_weight": [[10, 0], [20, 3]]}
    run, agent, source = parts(ticks=12, intrinsic=["mutual_information", "entropy"], **settings)
    agent.sample_action = lambda seen, weights: (None, np.float32([-5.0, 10, 99]))
    rows, informative = source.buffer[np.arange(3)], source.reward.learned[0]
    due = {5: informative(rows), 10: [0, 0, 0], 30: [0, -0.6, -3]}
    assert due[5].any()
    for step, rewards in due.items():
        run.simulator_steps = step
        np.testing.assert_allclose(source.sampler.rewarded(rows, False).reward, rewards, atol=1e-6)


def imitating(maze, **settings):
    settings = {"discriminator_hidden": [32], "demo_batch_size": 16, "ticks": 60} | settings
    return parts(U_MAZE, {"max_episode_steps": 20}, maze / "demos", GoalGAILSettings, **settings)


@pytest.mark.parametrize("seen", ["next_observation", "action"])
def test_the_discriminator_pays_for_steps_like_the_demonstrations(maze, seen):
    settings = {"discriminator_input": seen, "discriminator_learning_rate": 0.01, "gail_bound": 2}
    slopes = []
    for penalty in (10, 0):
        _, _, source = imitating(maze, **settings, gradient_penalty=penalty)
        for _ in range(60):
            source.reward.update(source.sampler, source.demos)
        judge, own = source.reward.learned[0], source.buffer[np.arange(200)]
        assert judge(source.demos.buffer[np.arange(80)]).mean() > judge(own).mean() + 0.3
        slopes.append(steepest_slope(judge.discriminator, judge.inputs(own)).mean().item())
    assert slopes[0] < 1.3 < slopes[1]
    assert judge(own).min() == -2
    changed = judge(own._replace(action=-own.action)) != judge(own)
    assert changed.any() == (seen == "action")


def test_the_imitation_reward_is_weighted_or_kept_apart(maze):
    for two in (False, True):
        run, agent, source = imitating(maze, two_rewards=two, gail_weight=[[0, 0.5], [100, 0]])
        rows, run.simulator_steps = source.buffer[np.arange(5)], 50
        log_d, reward = (
            source.reward.learned[0](rows),
            source.sampler.rewarded(rows, False).reward,
        )
        np.testing.assert_allclose(reward, np.stack([0 * log_d, log_d], 1) if two else log_d / 4)
    views = agent.critic.views
    views["weight.2"][:], views["bias.2"][:, 0, 0] = 0, np.float32([4.0, 8, 2, 16])
    agent.target_critic.update(1.0)
    batch = next(source.batches(1))
    assert agent.value(batch, batch.action).item() == 0.75 * 4 + 0.25 * 8
    rewards = np.broadcast_to(np.float32([[1], [2]]), batch.reward.shape)
    batch = batch._replace(reward=rewards, terminated=0, discount=0.5)
    assert agent.critic_loss(batch).item() == (4 - 2) ** 2 + 0 + (8 - 6) ** 2 + (16 - 6) ** 2


def test_relabelled_demonstrations_stand_beside_each_batch_and_are_cloned_where_better(maze):
    _, agent, source = imitating(maze, clone_weight=2, base="ddpg")
    shown = {tuple(row) for row in Table(maze / "demos").read(["action"])["action"]}
    for batch in source.batches(3):
        assert {tuple(row) for row in batch.action[64:]} <= shown
        assert batch.clone_weight.tolist() == [0] * 64 + [10] * 16
    assert len(np.unique(batch.observation[64:, DESIRED], axis=0)) > 4  # which their own goals are
    agent.critic.values = lambda seen, action, weights=None: action[None, :, 0]
    stored_action, zeros = np.float32([[0.5, 0], [-0.5, 0]]), np.zeros(2, np.float32)
    seen = batch.observation[:2]
    batch = Batch(seen, stored_action, zeros, seen, zeros, zeros, clone_weight=zeros + 4)
    agent.critic_loss(batch)
    assert agent.actor_objective(batch, np.zeros((2, 2), np.float32), None).tolist() == [[-1, 0]]


def test_a_share_of_the_episodes_branches_from_the_demonstrations(maze):
    source = parts(U_MAZE, {"max_episode_steps": 1}, maze / "demos", ticks=100, reset_share=0.7)[2]
    shown = set(Table(maze / "demos").read(["observation"])["observation"][:, 2])
    goals = source.buffer[np.arange(400)].observation[:, 2]
    assert np.isin(goals, list(shown)).mean() == pytest.approx(0.3, abs=0.06)


@pytest.mark.parametrize(
    ("algorithm", "settings", "cause"),
    [
        ("her", {"strategy": "none", "replay_k": 8}, "replay_k: needs a strategy other"),
        ("her", {"strategy": "final", "goal_first": True}, "goal_first: needs strategy: future"),
        ("her", {"priority": "td_error", "goal_first": True}, "goal_first: needs a priority"),
        ("her", {"threshold": 0.2}, "threshold: needs goal_reward: threshold"),
        ("her", THRESHOLD | {"threshold": [[5, 1], [5, 2]]}, "threshold: should be a number"),
        ("her", THRESHOLD | {"distance": "own_envs:none"}, "has no such function"),
        ("her", THRESHOLD | {"distance": "own_learners:apart"}, r"own_learners:apart: gave shape"),
        ("her", THRESHOLD | {"feasible_only": True}, "feasible_only: .* no is_feasible"),
        ("her", {"distance": "l1"}, "distance: needs goal_reward"),
        ("her", {"base": "sac", "noise": 0.1}, "noise: needs base: ddpg or td3"),
        ("her", {"base": "ddpg", "target_noise": 0.1}, "target_noise: needs base: td3"),
        ("her", {"intrinsic": ["entropy"]}, "intrinsic: needs base: sac"),
        ("her", {"mi_weight": 2}, "mi_weight: needs mutual_information in intrinsic"),
        ("her", {"goal_weight": 0}, "goal_weight: needs another reward"),
        ("her", {"perturb_to_feasible": True}, "perturb_to_feasible: needs nearby_probability"),
        ("her", JITTER | {"perturb_to_feasible": True}, "perturb_to_feasible: .* is no PointMaze"),
        ("her", {"priority": "mutual_information"}, "gripper_columns: mutual information is"),
        ("her", {"priority": "energy", "angle_columns": [3]}, "angle_columns: .* has 3 values"),
        ("her", {"clone_weight": 1}, "clone_weight: needs demonstrations"),
        ("her", {"value_bias_states": 8}, "value_bias_states: unknown setting"),
        ("her", {"env": "Hopper-v5"}, "Hopper-v5: has no goals"),
        ("her", {"env_args": {"fault": "cost"}}, "gives -1 where step gave -1.5"),
        ("her", {"env_args": {"fault": "one pair"}}, r"compute_reward: gave shape \(\)"),
        ("goal_gail", {}, "goal_gail: needs demonstrations"),
        ("goal_gail", {"two_rewards": True, "gail_weight": 2}, "two_rewards: needs a gail_weight"),
    ],
)
def test_contradictions_are_refused_by_name(algorithm, settings, cause, tmp_path):
    with pytest.raises(DemograftError, match=cause):
        demograft.train(algorithm, out=tmp_path / "out", **{"env": GLIDE, "steps": 80} | settings)
    assert not (tmp_path / "out").exists()


LEARNS = SMALL | {"steps": 2400, "update_ratio": 0.3, "curve_points": 0, "policy_delay": 1}
LEARNS |= {"learning_rate": 0.004, "critic_learning_rate": 0.004, "gamma": 0.8, "reward_scale": 1}


def test_the_rules_close_their_environment(monkeypatch):
    rules, closed = GoalRules(make_task(GLIDE)), []
    own = rules.find("compute_reward").__self__
    monkeypatch.setattr(own_envs.Glide, "close", lambda self: closed.append(self))
    del rules
    assert own in closed


def success(algorithm, out, **settings):
    demograft.train(algorithm, env=GLIDE, out=out, **settings)
    return demograft.evaluate(out, env=GLIDE, episodes=50, seed=1000)["success_rate"]


@pytest.mark.parametrize("base", ["ddpg", "sac"])
@pytest.mark.slow
def test_her_learns_a_goal_task_on_the_gymnasium_path(base, tmp_path):
    assert success("her", tmp_path / "out", **LEARNS, base=base, relative_goals=True) > 0.8


@pytest.mark.slow
def test_td3_needs_the_relabelling_and_its_demonstrations_teach_the_others(tmp_path):
    settings = LEARNS | {"relative_goals": True}
    assert success("her", tmp_path / "none", **settings, strategy="none") < 0.4
    assert success("her", tmp_path / "her", **settings) > 0.8
    demograft.record(
        tmp_path / "her", env=GLIDE, episodes=20, stochastic=True, out=tmp_path / "demos"
    )
    shown = {"demos": tmp_path / "demos"}
    assert success("goal_bc", tmp_path / "bc", **shown, steps=400, relative_goals=True) > 0.8
    settings |= {"discriminator_hidden": [32], "demo_batch_size": 32, "terminal_eps": 0.1}
    assert success("goal_gail", tmp_path / "gail", **shown, **settings) > 0.8

    brief = {"steps": 400, "simulations": 4, "update_ratio": 0.1, "policy": tmp_path / "bc"}
    assert success("her", tmp_path / "continued", **brief) > 0.8
    for other, cause in (
        ({"base": "sac"}, "bounds its actions"),
        ({"relative_goals": False}, "True"),
    ):
        with pytest.raises(DemograftError, match=cause):
            success("her", tmp_path / "refused", **brief, **other)
