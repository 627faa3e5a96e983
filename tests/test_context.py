from itertools import islice, pairwise

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import matrix
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import Player, make_run

import demograft
from demograft import ContextSACSettings, DemograftError
from demograft.learning.algorithms.context_sac import (
    ContextExperience,
    ContextSAC,
)
from demograft.learning.buffers.replay import Transitions
from demograft.learning.networks.context import contrastive_loss, contrasts
from demograft.policies.file import save_policy
from demograft.rollouts.loop import roll_out
from demograft.simulation.tasks import make_task

HOPPER = make_task("Hopper-v5")
SMALL = {"context_memory": 8, "hidden": [16], "critic_hidden": [16], "batch_size": 32}


class Wired(gymnasium.Env):
    """The dial is wired one way or the other, and only what an action did tells which."""

    observation_space = action_space = gymnasium.spaces.Box(-1, 1, (1,))

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.sign = self.np_random.choice([-1, 1])
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.sign(self.sign * action), float(self.sign * action[0]), False, False, {}


gymnasium.register("Wired-v0", Wired, max_episode_steps=8)


def new_agent(**settings):
    options = ContextSACSettings(**SMALL, context_updates=2, **settings)
    agent = ContextSAC(HOPPER, options, np.random.default_rng(0))
    agent.policy.weights["weight.1"] *= 100  # so that the actions show the context
    return agent


def episode(length, seed, reward=None):
    rng = np.random.default_rng(seed)
    seen, action = rng.normal(size=(length + 1, 11)), rng.uniform(-1, 1, (length, 3))
    rewards = rng.normal(size=length) if reward is None else np.full(length, reward)
    return Transitions(seen[:-1], action, rewards, seen[1:], np.arange(length) == length - 1)


def holding(episodes, **settings):
    experience = ContextExperience(make_run("Hopper-v5"), new_agent(**settings))
    for rows in episodes:
        experience.sampler.add_episodes(experience.agent.to_stored(rows), np.arange(len(rows[0])))
    return experience


@given(st.lists(st.integers(1, 30), min_size=1, max_size=4))
def test_drawn_steps_have_the_contexts_that_the_acting_policy_would(lengths):
    episodes, due = [episode(n, seed) for seed, n in enumerate(lengths)], []
    experience = holding(episodes)
    policy = experience.agent.policy
    window, action = np.ones((1, policy.window_size)), np.ones((1, 3))  # of an earlier episode
    for each in episodes:
        contexts = []
        for step, seen in enumerate([*each.observation, each.next_observation[-1]]):
            window = policy.remember(window, action, seen[None], np.array([step == 0]))
            contexts.append(policy.context_of(window)[0])
            action = each.action[step : step + 1] if step < len(each.action) else action
        due += pairwise(contexts)
    slots = experience.draw_slots(experience.sampler, 200)
    rows = experience.buffer[slots]
    found = np.stack([rows.observation[:, :6], rows.next_observation[:, :6]], axis=1)
    np.testing.assert_allclose(found, np.array(due)[slots], atol=1e-5)


def test_nothing_leaks_across_episodes_or_simulations(tmp_path):
    policy, simulator = new_agent().policy, HOPPER.simulator(3)
    save_policy(policy, tmp_path / "p")
    loaded, ids, steps = demograft.load_policy(tmp_path / "p"), np.arange(3), []
    simulator.reset(ids, ids)
    for step in islice(roll_out(simulator, policy, None), 60):
        steps.append(step)
        ended = ids[(simulator.steps_left == 0) | (simulator.age == 7 + 4 * ids)]
        simulator.reset(ended, ended + len(steps))
    together, alone = None, [None] * 3
    for step in steps:
        action, together = loaded.predict(step.observation, together, step.age == 0)
        np.testing.assert_allclose(action, step.choice.action, atol=1e-5)
        for i in ids:
            action, alone[i] = loaded.predict(
                step.observation[i], alone[i] if step.age[i] else None
            )
            np.testing.assert_allclose(action, step.choice.action[i], atol=1e-5)
    assert np.abs(loaded.predict(step.observation)[0] - step.choice.action).max() > 1e-3


def test_the_stored_context_is_that_of_the_episode_s_last_step(tmp_path):
    agent = new_agent()
    save_policy(agent.policy, tmp_path / "p")
    options = {"episodes": 2, "variants": [{"mass": [1, 3]}]}
    demograft.evaluate(tmp_path / "p", env="Hopper-v5", **options, out=tmp_path / "out")
    stored = pd.read_parquet(tmp_path / "out/_episodes.parquet").dropna(subset="variant_set")
    tables = pd.read_parquet(tmp_path / "out/_variants").groupby("episode_id")
    for (_, rows), context in zip(tables, stored["context"], strict=True):
        before = np.vstack([np.zeros(3), matrix(rows["action"])[:-1]])
        inputs = np.hstack([before, agent.policy.standardise(matrix(rows["observation"]))])
        np.testing.assert_allclose(
            context, agent.encoder(inputs[:, None])[-1, 0].detach(), atol=1e-4
        )
        assert rows["context"].notna().tolist() == [False] * (len(rows) - 1) + [True]


@pytest.mark.parametrize("mode", ["tesac", "ccm", "satesac", "saccm"])
def test_padding_never_enters_a_loss(mode):
    lengths, gradients = [2, 9, 5, 1], []
    experience = holding([episode(n, n) for n in lengths], mode=mode, variants=[{}, {"mass": 2}])
    experience.variant[:17] = np.repeat([0, 1, 0, 1], lengths)
    agent, batches = experience.agent, experience.batches(2)
    for number, batch in zip(range(2), batches):
        agent.update(batch, number, 1)
    _, contexts, slots, _, _ = experience._encoded
    contexts.register_hook(gradients.append)
    assert not list(batches)  # the encoder takes its step now
    used = gradients[0].abs().sum(-1).numpy() > 0
    real = np.arange(len(used))[:, None] < np.repeat(lengths, lengths)[slots[0]]
    assert not used[~real].any()
    assert used[real].mean() > 0.3


def test_a_batch_holds_the_discounted_rewards_up_to_its_episode_s_end():
    batch = next(holding([episode(5, 0, reward=8)], gamma=0.5, reward_scale=1).batches(2))
    found = set(zip(batch.reward.tolist(), batch.discount.tolist(), batch.terminated.tolist()))
    assert found == {(14, 0.125, 0), (14, 0.125, 1), (12, 0.25, 1), (8, 0.5, 1)}


def test_only_whole_episodes_are_drawn_once_the_ring_has_wrapped():
    episodes = [episode(length, 0, reward=length) for length in range(3, 9)]
    experience = holding(episodes, buffer_size=20, simulations=1)
    rewards = experience.buffer[experience.draw_slots(experience.sampler, 500)].reward
    assert set(rewards) == {7, 8}  # and five of the six steps before them are still there


def test_each_stored_step_is_marked_with_its_simulations_variant():
    experience = holding([], variants=[{"mass": [1, 2, 3]}], simulations=6, episode_steps=4)
    player, steps = Player(experience), []
    experience.add = lambda *both, add=experience.add: steps.append(both[0]) or add(*both)
    player.play(9)
    variant = player.starts.simulator.variant
    due = {step.choice.action[i, 0]: variant[i] for step in steps for i in step.ids}
    stored = experience.buffer.arrays.action[: len(experience.buffer), 0]
    assert experience.variant[: len(stored)].tolist() == [due[action] for action in stored]


def test_variants_get_equal_shares_however_many_steps_they_have():
    experience = holding([episode(2, 0), episode(30, 1)], variants=[{"mass": [1, 2, 3]}])
    experience.variant[:32] = np.repeat([0, 2], [2, 30])
    drawn = experience.variant[experience.draw_slots(experience.sampler, 10_000)]
    np.testing.assert_allclose(np.bincount(drawn) / 10_000, [0.5, 0, 0.5], atol=0.02)


def test_the_statistics_count_each_step_once_and_before_its_episode_ends():
    experience = holding([], simulations=2, episode_steps=4)
    Player(experience).play(7)
    assert 0 < len(experience.buffer) < 14
    assert set(experience.observations.sums[0]) == {14}


def test_steps_are_drawn_by_their_priority_across_and_within_episodes():
    experience = holding([episode(2, 0), episode(2, 1)], priority="td_error", context_episodes=1000)
    experience.sampler.priority.set(np.arange(4), np.array([1, 3, 0, 6]))
    drawn = experience.draw_slots(experience.sampler, 20_000)
    np.testing.assert_allclose(np.bincount(drawn) / 20_000, [0.1, 0.3, 0, 0.6], atol=0.04)


@pytest.mark.parametrize(
    ("mode", "due"),
    [
        ("ccm", [([0, 1, 2, 3], [4, 5], 0.01), ([4, 5], [0, 1, 2, 3], 0.01)]),
        ("satesac", [([2, 3], [0, 1], 0.04), ([5], [4], 1)]),
        ("saccm", [([3], [0, 1, 2], 0.04), ([4, 5], [0, 1, 2], 1)]),
    ],
)
def test_each_mode_has_its_positives_negatives_and_weight(mode, due):
    found = contrasts(mode, np.array([0, 0, 0, 0, 1, 1]), np.array([1, 2, 4.5, 6.5, 9, 999]), 0.01)
    found = [
        (np.flatnonzero(p).tolist(), np.flatnonzero(n).tolist(), round(w, 9)) for p, n, w in found
    ]
    assert found == due


def test_the_contrastive_loss_has_its_known_value():
    contexts = torch.tensor([[[2.0, 0], [3, 4]]]).expand(3, 2, 2)  # whose cosine is 0.6
    loss = contrastive_loss("ccm", contexts, contexts, np.arange(2), np.zeros(2), 0.5)
    assert loss.item() == pytest.approx(0.5 * (np.log1p(np.exp(-10)) + np.log1p(np.exp(6))))


@pytest.mark.slow
def test_the_context_learns_what_no_single_observation_tells(tmp_path):
    quick = {"steps": 6000, "simulations": 16, "update_ratio": 0.15, "gamma": 0.5, "n_step": 1}
    quick |= SMALL | {"context_updates": 2, "reward_scale": 1, "curve_points": 0}
    rates = dict.fromkeys(("learning_rate", "critic_learning_rate", "context_learning_rate"), 0.02)
    demograft.train(
        "context_sac", env="Wired-v0", out=tmp_path / "o", mode="TESAC", **quick, **rates
    )
    # Without a memory, one wiring earns up to 8, and the other 0 at best.
    assert demograft.evaluate(tmp_path / "o", env="Wired-v0", episodes=40)["mean_return"] > 5


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mode": "ccm"}, "variants: ccm tells them apart"),
        ({"mode": "tesac", "key_rate": 0.5}, "key_rate: needs another mode"),
        ({"encoder": "gru"}, "encoder: unknown setting"),
        ({"buffer_size": 100}, "buffer_size: has to hold an episode"),
    ],
)
def test_settings_without_an_effect_are_refused(settings, message, tmp_path):
    with pytest.raises(DemograftError, match=message):
        demograft.train("context_sac", env="Hopper-v5", out=tmp_path / "out", **settings)


def test_its_policy_is_recorded_beside_others_and_is_not_continued(hopper, tmp_path):
    save_policy(new_agent().policy, policy := tmp_path / "context")
    returns = demograft.record(
        [policy, hopper / "policy"], env="Hopper-v5", episodes=1, out=tmp_path / "d"
    )
    assert pd.read_parquet(tmp_path / "d")["source_file"].unique().tolist() == list(returns)
    for algorithm in ("ppo", "sac"):
        with pytest.raises(DemograftError, match="has a context"):
            demograft.train(algorithm, env="Hopper-v5", policy=policy, out=tmp_path / "out")


def test_a_run_too_short_for_one_batch_of_episodes_says_so(tmp_path, caplog):
    short = {"steps": 200, "simulations": 2, "update_ratio": 0.1, "curve_points": 0}
    demograft.train("context_sac", env="Hopper-v5", out=tmp_path / "out", **short)
    assert "nothing is learned" in caplog.text
