"""PPO's arithmetic by hand, and what it keeps: the best, the last and the last good policy."""

import json
from math import log, pi

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete
from helpers import contents, policy_for

import demograft
from demograft import DemograftError, PPOSettings
from demograft.learning.algorithms import ppo
from demograft.learning.buffers.replay import Transitions
from demograft.learning.curve import CURVE_SEED
from demograft.learning.networks.actor import Actor

TURRET = {"env": "turret:Turret-v0", "steps": 2048, "simulations": 8, "curve_points": 1}
DRIFT = {"env": "own_envs:Drift-v0", "steps": 1024, "simulations": 4, "round_steps": 32}
pytestmark = pytest.mark.usefixtures("turret")


def weights(path):
    return demograft.load_policy(path).weights


def same(first, second):
    return all(map(np.array_equal, weights(first).values(), weights(second).values()))


def test_advantages_bootstrap_through_time_outs_and_not_terminations():
    reward, terminated, ended = np.array([1.0, 2, 3, 4]), np.arange(4) == 2, [[0], [1], [1], [0]]
    rows = Transitions(None, None, reward, None, terminated)
    rollout = ppo.Rollout(rows, None, np.array(ended, bool))
    result = ppo.advantages(rollout, np.ones(4), 10 * reward, gamma=0.5, gae_lambda=0.5)
    np.testing.assert_allclose(result, [5 + 0.25 * 11, 11, 2, 23])


@pytest.mark.parametrize(
    ("clipping", "surrogate"),
    [
        # Joint ratios 1.5, 1.5, 0.25 and 0.25.
        ("joint", (1.2 - 1.5 + 2 * 0.25 - 2 * 0.8) / 4),
        ("per_head", ((1.2 + 0.75) - (2 + 0.8) + 2 * (0.5 + 0.5) - 2 * (0.8 + 0.8)) / 8),
    ],
)
def test_the_surrogate_is_clipped_only_where_that_is_worse(clipping, surrogate):
    log_ratio = torch.tensor([[2, 0.75], [2, 0.75], [0.5, 0.5], [0.5, 0.5]]).log()
    advantage, entropy = torch.tensor([1.0, -1.0, 2.0, -2.0]), torch.tensor([[1.0, 2.0]] * 4)
    settings = PPOSettings(clip=0.2, clipping=clipping, entropy_weight=0.1)
    loss = ppo.actor_loss(log_ratio, advantage, entropy, settings)
    assert loss.item() == pytest.approx(-surrogate - 0.1 * 3)


def test_each_head_has_its_own_probability_and_entropy():
    policy = policy_for(Dict(aim=Box(0, 8, (2,)), fire=Discrete(2), move=MultiDiscrete([4])))
    policy.weights["weight.1"][:] = 0
    # Means 0 and 1; σ 1 and 2; chances 1/4 and 3/4; and four alike.
    policy.weights["bias.1"][:] = [0, 1, 0, log(2), 0, log(3), 5, 5, 5, 5]
    actor, seen = Actor(policy, "cpu"), torch.zeros(1, 3)
    sample = torch.tensor([[3.0, -1.0, 1.0, 2.0]])  # beyond the bounds, and scored as it is
    aim, fire, move = -9 / 2 - 1 / 2 - log(2) - log(2 * pi), log(3 / 4), log(1 / 4)
    entropies = [1 + log(2 * pi) + log(2), log(4) - 3 / 4 * log(3), log(4)]
    outputs = actor.outputs(seen)
    assert [slot.name for slot in policy.slots] == ["aim", "fire", "move.0"]
    assert actor.log_prob(outputs, sample)[0].tolist() == pytest.approx([aim, fire, move])
    assert actor.entropy(outputs)[0].tolist() == pytest.approx(entropies)
    spread = 0.9 * fire + 0.1 * log(1 / 4)
    assert actor.cloning_loss(seen, sample, 0.2).item() == pytest.approx(-aim - spread - move)


def test_an_entropy_bonus_raises_the_entropy_of_each_head(tmp_path):
    plain, bonus = (
        demograft.train("ppo", **TURRET, out=tmp_path / "out", entropy_weight=weight)["curve"][-1]
        for weight in (0, 1)
    )
    heads = ["entropy.aim", "entropy.fire", "entropy.move"]
    assert all(bonus[head] > plain[head] for head in heads)
    assert bonus["entropy"] == pytest.approx(sum(bonus[head] for head in heads))


def test_clipping_and_the_kind_of_noise_reach_the_policy(tmp_path):
    options = {"a": {}, "b": {"clipping": "per_head"}, "c": {"state_dependent_noise": True}}
    for name, settings in options.items():
        demograft.train("ppo", **TURRET, out=tmp_path / name, hidden=[], **settings)
    assert not same(tmp_path / "a", tmp_path / "b")
    assert [weights(tmp_path / name)["weight.0"][:, 2:4].any() for name in "ac"] == [False, True]


def test_the_best_policy_of_the_curve_is_kept_beside_the_last(tmp_path):
    wild = {"learning_rate": 0.3, "max_kl": 1e9, "checkpoints": True}
    curve = demograft.train("ppo", **DRIFT, **wild, out=tmp_path / "out")["curve"]
    best = max(curve, key=lambda point: point["return"])
    assert best["return"] > curve[-1]["return"]
    for name, point in (("best", best), ("policy", curve[-1])):
        path = tmp_path / f"out/{name}.safetensors"
        again = demograft.evaluate(path, env=DRIFT["env"], episodes=2, seed=CURVE_SEED)
        assert again["mean_return"] == point["return"]


@pytest.mark.slow
def test_training_continues_from_a_saved_policy(tmp_path, caplog):
    first, out = tmp_path / "first", tmp_path / "out"
    before = demograft.train("ppo", **DRIFT, out=first, hidden=[8])
    demograft.train("ppo", **DRIFT, policy=first, out=out)
    assert same(first, out)
    assert "All 8 rounds are critic_rounds" in caplog.text
    after = demograft.train("ppo", **DRIFT, policy=first, out=out, critic_rounds=1)
    assert after["curve"][0]["return"] == before["curve"][-1]["return"]
    assert after["given"] == ["task reward", "starting policy"]
    assert not same(first, out)
    demograft.train("ppo", **DRIFT, policy=first, out=out, noise=0.25)
    assert weights(out)["bias.1"][1] == pytest.approx(log(0.25))
    for algorithm, settings, message in (
        ("ppo", DRIFT | {"hidden": [9]}, r"hidden: the policy has \[8\]"),
        ("ppo", TURRET, "was made for own_envs:Drift-v0"),
        ("bc", {"env": DRIFT["env"]}, "cannot continue"),
    ):
        with pytest.raises(DemograftError, match=message):
            demograft.train(algorithm, **settings, policy=first, out=out)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"env_args": {"fails_after": 110}}, "its reward is NaN"), ({"learning_rate": 1e37}, "NaN")],
)
@pytest.mark.slow
def test_a_nan_stops_the_run_and_keeps_the_last_good_policy(settings, cause, tmp_path):
    out = tmp_path / "out"
    demograft.train("ppo", **DRIFT, out=out, checkpoints=True)
    before = contents(out)
    with pytest.raises(DemograftError, match=f"{cause}.* last good policy is .*stopped/policy"):
        demograft.train("ppo", **DRIFT, out=out, **settings)
    assert all(contents(out)[name] == before[name] for name in before if name[0] != "_")
    assert [each.name for each in tmp_path.iterdir()] == ["out"]
    assert json.loads((out / "stopped/training.json").read_text())["curve"]
    # Three rounds passed before the reward failed, and the third began from two updates.
    good = out / f"checkpoints/step-{256 if 'env_args' in settings else 0}.safetensors"
    assert same(out / "stopped", good)
    demograft.train("ppo", **DRIFT, policy=out / "stopped", out=out)
    assert not (out / "stopped").exists()
