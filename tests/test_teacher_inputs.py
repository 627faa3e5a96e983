"""From one scene to all: the guide, offsets, hindsight, and skipping pauses."""

import gymnasium
import numpy as np
import pandas as pd
import pytest
from gymnasium.spaces import Box, Dict
from helpers import contents
from hypothesis import given
from hypothesis import strategies as st
from learning_parts import DASH, demonstrate, stop_after_each_checkpoint

import demograft
from demograft import DemograftError
from demograft.learning.curriculum.pauses import in_pause
from demograft.learning.guide.hand import Pushes, find_hands
from demograft.learning.guide.plans import Plan, find_plans
from demograft.learning.success.hindsight import Hindsight, relabelling_rules
from demograft.learning.success.offsets import Offsets
from demograft.policies.network import mlp, new_mlp
from demograft.policies.policy import Policy
from demograft.simulation.tasks import make_task

ENV, NEAR = "Magnet-v0", 0.05
SMALL = {"hidden": [32], "critic_hidden": [32], "clone_steps": 600, "curve_points": 0}
POINT, LAYOUT = Box(-9, 9, (3,)), np.array([[0, 0, 0.4], [0.3, 0.2, 0], [0, 0.6, 0.2]])


class Magnet(gymnasium.Env):
    """A hand picks up a ball by coming near it, and has to bring it to a goal."""

    action_space = Box(-1, 1, (3,))
    observation_space = Dict(achieved_goal=POINT, desired_goal=POINT, observation=Box(-9, 9, (4,)))

    def __init__(self, ends=True):
        self.ends = ends

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        scene = self.np_random.uniform(-2, 2, 3) + self.np_random.uniform(-0.02, 0.02, (3, 3))
        self.hand, self.ball, self.goal = scene + LAYOUT
        self.holds = False
        return self.observe(), {}

    def step(self, action):
        move = 0.04 * np.asarray(action, float)
        self.hand, self.ball = self.hand + move, self.ball + move * self.holds
        self.holds = bool(self.holds or np.linalg.norm(self.hand - self.ball) < NEAR)
        reward = float(self.compute_reward(self.ball, self.goal, {}))
        return self.observe(), reward, self.ends and not reward, False, {"is_success": not reward}

    def compute_reward(self, achieved, desired, info):
        return (np.linalg.norm(achieved - desired, axis=-1) < NEAR) - 1.0

    def observe(self):
        parts = self.ball, self.goal, [*self.hand, self.holds]
        return dict(zip(self.observation_space, map(np.float32, parts)))


gymnasium.register(ENV, Magnet, max_episode_steps=45)


def scripted(seed, pause=0, kind=Magnet):
    """The flat observations, actions and rewards of an episode, up to its success."""
    env, rows, reward = kind(), [], -1
    seen = env.reset(seed=seed)[0]
    while reward:
        way = env.goal - env.ball if env.holds else env.ball - env.hand
        action = np.float32(way / max(0.1, np.linalg.norm(way)))
        if env.holds and pause:
            action, pause = 0 * action, pause - 1
        following, reward, *_ = env.step(action)
        rows.append((np.hstack([*seen.values()]), action, reward))
        seen = following
    return [*map(np.array, zip(*rows))]


RESETS = np.array([np.hstack([*Magnet().reset(seed=k)[0].values()]) for k in range(16)], float)


def load(folder, ends=True, pause=0, env=ENV):
    seen, actions, rewards = scripted(100, pause, gymnasium.spec(env).entry_point)
    last = {"terminals" if ends else "timeouts": rewards == 0, "seed": np.full(len(seen), 100)}
    np.savez(folder / "one.npz", observations=seen, actions=actions, rewards=rewards, **last)
    demograft.load(
        folder / "one.npz", env=env, env_args={} if ends else {"ends": ends}, out=folder / "demos"
    )
    return folder / "demos"


@pytest.fixture(scope="module")
def demos(tmp_path_factory):
    return load(tmp_path_factory.mktemp("magnet"))


def plans_of(seed, arranged=lambda rows: rows.astype(float)):
    rng, env, pushes = np.random.default_rng(seed), Magnet(), []
    for scene in range(64):
        env.reset(seed=scene)
        actions = np.repeat(rng.uniform(-0.5, 0.5, (2, 3)), 5, axis=0)
        seen = arranged(np.array([np.hstack([*env.step(each)[0].values()]) for each in actions]))
        pushes.append((seen[3], seen[4], actions[-1], seen[-1]))
    hands, driven = find_hands(Pushes(*map(np.array, zip(*pushes))), 3)
    return find_plans(hands, driven, arranged(scripted(seed)[0]), arranged(RESETS))


@given(
    st.permutations(range(6)), st.integers(0, 999), st.sampled_from([1e-2, 1, 1e3]), st.booleans()
)
def test_positions_are_found_in_any_order_and_unit(order, seed, unit, is_padded):
    def arranged(rows):
        ball, goal, hand, holds = np.split(rows.astype(float), [3, 6, 9], axis=1)
        padding = np.full((len(rows), 2), 0 if is_padded else 0.7)
        turn = np.tile([1.0, 0, 0, 0], (len(rows), 1))
        parts = unit * ball, unit * goal, unit * hand, holds, padding, turn
        return np.hstack([parts[each] for each in order])

    firsts = np.cumsum([0, *((3, 3, 3, 1, 2, 4)[each] for each in order)])
    ball, goal, hand = (firsts[order.index(each)] for each in range(3))
    plan = plans_of(seed, arranged)[0]
    pairs = plan.pairs(path := arranged(scripted(seed)[0]), arranged(RESETS))
    assert [(each.first.start, each.second.start) for each in pairs] == [(hand, ball), (ball, goal)]
    assert all(np.linalg.norm(each.meeting) < 2 * NEAR * unit for each in pairs)
    weights = plan.weights(path)
    np.testing.assert_allclose(weights.sum(1), 1)
    np.testing.assert_allclose(weights[[0, plan.arrivals(path)[0], -1]], np.eye(3))


@given(st.integers(0, 999))
def test_columns_that_the_actions_do_not_drive_are_no_hand(seed):
    rng = np.random.default_rng(seed)
    before, first, last = rng.normal(size=(3, 64, 30)).cumsum(0)
    assert find_hands(Pushes(before, first, rng.normal(size=(64, 4)), last), 3)[0] == []


def test_the_saved_policy_acts_as_the_network_of_offsets_does():
    rng, seen = np.random.default_rng(0), scripted(0)[0].astype(float)
    policy = Policy.new(make_task(ENV).spec, [8], 0.0, rng)
    policy.set_statistics(seen.mean(0), RESETS.std(0))
    offsets = Offsets(policy, plans_of(0)[0].pairs(seen, RESETS))
    layers = new_mlp([offsets.size, 8, 3], rng, 1.0)
    assert offsets.size == 16
    found = mlp(offsets.folded(layers), policy.normalise(seen), "tanh")
    np.testing.assert_allclose(found, mlp(layers, offsets(seen), "tanh"), atol=1e-4)


class Scattered(Magnet):
    """Its ball and goal lie far from where the demonstration has them, and its magnet is slow."""

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        scattered = self.np_random.uniform(-0.25, 0.25, (2, 3)) * (seed != 100)
        self.ball, self.goal = self.ball + scattered[0], self.goal + scattered[1]
        self.near = 0
        return self.observe(), {}

    def step(self, action):
        _, *outcome = super().step(action)
        self.near += self.holds
        self.holds = self.holds and self.near > 3
        return self.observe(), *outcome


gymnasium.register("Scattered-v0", Scattered, max_episode_steps=80)
UNTRAINED = SMALL | {"learning_rate": 1e-12, "validation_share": 0}


def clone_rate(demos, out, env=ENV, steps=1800, **settings):
    demograft.train("graft", demos=demos, out=out, steps=steps, **UNTRAINED | settings)
    return demograft.evaluate(out, env=env, episodes=30)["success_rate"]


def test_with_offsets_the_clone_of_one_scene_succeeds_in_others(demos, tmp_path, monkeypatch):
    assert clone_rate(demos, tmp_path / "offsets", guide=False) > 0.5
    monkeypatch.setattr(Plan, "pairs", lambda *_: [])
    assert clone_rate(demos, tmp_path / "none", guide=False) < 0.2


def test_the_guide_carries_a_demonstration_into_scenes_that_its_clone_fails_in(tmp_path):
    demos, task = load(tmp_path, env="Scattered-v0"), {"env": "Scattered-v0", "steps": 18_000}
    task |= {"hidden": [64, 64], "clone_steps": 1500}
    assert clone_rate(demos, tmp_path / "guided", **task) > 0.6
    assert clone_rate(demos, tmp_path / "alone", **task, guide=False) < 0.2


def test_a_second_look_finds_a_weakly_driven_hand_and_an_object_that_seemed_driven(
    demos, tmp_path, monkeypatch
):
    def misled(pushes, axes, least=1.0):
        return find_hands(pushes, axes, least)[0], np.ones(pushes.first.shape[1], bool)

    monkeypatch.setattr("demograft.learning.guide.trials.find_hands", misled)
    training = demograft.train("graft", demos=demos, out=tmp_path / "out", steps=2000, **UNTRAINED)
    assert training["guide"]["success"] > 0.5


class Wide(Magnet):
    observation_space = Dict({**Magnet.observation_space, "observation": Box(-9, 9, (39,))})

    def observe(self):
        seen = super().observe()
        return seen | {"observation": np.pad(seen["observation"], (0, 35))}


gymnasium.register("Wide-v0", Wide, max_episode_steps=45)


@pytest.mark.slow
@pytest.mark.parametrize(("env", "successes", "steps"), [(ENV, 64, 1500), ("Wide-v0", 320, 30_000)])
def test_a_task_with_many_columns_gets_more_episodes_and_more_cloning(
    env, successes, steps, tmp_path, monkeypatch
):
    def stop(run, demos, guidance, rest, actor, steps, look_ahead):
        raise LookupError(sum(each.is_finished for each in guidance.episodes), steps)

    monkeypatch.setattr("demograft.learning.algorithms.graft_success.fit_clone", stop)
    with pytest.raises(LookupError) as stopped:
        demograft.train("graft", demos=load(tmp_path, env=env), out=tmp_path / "out", workers=1)
    assert stopped.value.args[0] == pytest.approx(successes, rel=0.15)
    assert stopped.value.args[1] == steps


@given(st.integers(0, 99), st.integers(0, 200), st.sampled_from([0, 1e-4]))
def test_only_a_long_pause_is_left_out(seed, pause, trembling):
    seen, actions, _ = scripted(seed, pause)
    seen = seen + trembling * np.random.default_rng(0).normal(size=seen.shape)
    steps = np.arange(len(seen))
    paused = in_pause(*(np.concatenate([each, each]) for each in (seen, actions, steps)))
    waits = ~np.tile(actions, (2, 1)).any(1)
    assert not (paused & ~waits).any()
    assert (waits & ~paused).sum() == 2 * (pause if pause <= 30 else 0)


def test_a_clone_goes_on_where_its_demonstrator_paused(tmp_path):
    demos = load(tmp_path, pause=300)
    assert pd.read_parquet(demos)["state_exact"].all()
    assert clone_rate(demos, tmp_path / "out", guide=False) > 0.5


def copies_made(demos, out, monkeypatch, **settings):
    made, episodes = [], Hindsight.copies_of

    def watched(*given):
        made.extend(new := list(episodes(*given)))
        return new

    monkeypatch.setattr(Hindsight, "copies_of", watched)
    demograft.train("graft", demos=demos, out=out, steps=3500, **SMALL | settings)
    return made


@pytest.mark.parametrize("ends", [True, False])
def test_a_relabelled_episode_is_one_that_the_task_could_have_given(ends, tmp_path, monkeypatch):
    copies = copies_made(load(tmp_path, ends), tmp_path / "out", monkeypatch)
    assert len(copies) > 20
    for copy in copies:
        goal, after = copy.observation[0, 3:6], copy.next_observation
        assert (np.vstack([copy.observation, after])[:, 3:6] == goal).all()
        met = Magnet().compute_reward(after[:, :3], goal, {}) == 0
        assert met.any()
        assert Magnet().compute_reward(copy.observation[0, :3], goal, {}) == -1
        assert (copy.succeeds == met).all()
        assert (copy.terminated == (met & ends)).all()
        assert not copy.terminated[:-1].any()


def test_nothing_is_relabelled_where_success_is_not_the_goals(demos, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "holding.py").write_text("def holds(env):\n    return env.holds")
    assert not copies_made(demos, "out", monkeypatch, env=ENV, success="holding:holds")


class Pointing(Magnet):
    def observe(self):
        return super().observe() | {"observation": np.float32([*self.goal - self.ball, 0])}


@pytest.mark.parametrize(("kind", "copies"), [(Magnet, 4), (Pointing, 0)])
def test_nothing_is_relabelled_where_other_columns_give_the_goal_away(kind, copies):
    gymnasium.register(name := f"Told{copies}-v0", kind, max_episode_steps=45)
    resets = np.array([np.hstack([*kind().reset(seed=k)[0].values()]) for k in range(64)], float)
    assert bool(relabelling_rules(make_task(name), None, resets)) == bool(copies)


def test_relabelling_is_refused_for_a_task_without_goals(tmp_path):
    with pytest.raises(DemograftError, match=r"relabelled: cannot be used.*has no goals"):
        demograft.train(
            "graft", env=DASH, demos=demonstrate(tmp_path), out=tmp_path / "out", relabelled=2
        )


def test_an_interrupted_run_with_hindsight_has_the_same_bytes(demos, tmp_path, monkeypatch):
    settings = SMALL | {"demos": demos, "steps": 1300, "clone_steps": 50, "validation_share": 0}
    demograft.train("graft", out=tmp_path / "whole", **settings)
    stop_after_each_checkpoint(monkeypatch)
    for _ in range(50):
        try:
            demograft.train("graft", out=tmp_path / "broken", **settings)
            break
        except KeyboardInterrupt:
            continue
    assert contents(tmp_path / "broken") == contents(tmp_path / "whole")
