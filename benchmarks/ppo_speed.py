"""Steps a second of our PPO and Stable-Baselines3's at equal settings, updates included."""

import tempfile
import time
from pathlib import Path

import torch
from common import FILES
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecNormalize

import demograft

SETTINGS = demograft.PPOSettings(max_kl=1e9, curve_points=0)  # no update is cut short
ROUND = SETTINGS.simulations * SETTINGS.round_steps


def ours(env, rounds):
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        options = SETTINGS.model_dump() | {"steps": rounds * ROUND}
        demograft.train("ppo", env=env, out=Path(folder, "out"), **options)
        return rounds * ROUND / (time.perf_counter() - start)


def peer(env, rounds, threads):
    """Its networks are 64 × 64 by default, as ours. Making its environments is not timed."""
    torch.set_num_threads(threads)
    model = PPO(
        "MlpPolicy",
        VecNormalize(make_vec_env(env, SETTINGS.simulations, seed=0)),
        n_steps=SETTINGS.round_steps,
        batch_size=ROUND // SETTINGS.minibatches,
        n_epochs=SETTINGS.epochs,
        device="cpu",
    )
    model.policy.log_std.data.fill_(torch.tensor(SETTINGS.noise).log())
    start = time.perf_counter()
    model.learn(rounds * ROUND)
    return rounds * ROUND / (time.perf_counter() - start)


if __name__ == "__main__":
    ours("Hopper-v5", 1)  # Our imports are lazy, and the peer has had its own.
    for task in FILES:
        rates = ours(f"{task}-v5", 16), max(peer(f"{task}-v5", 4, threads) for threads in (1, 2))
        print(f"{task}: {rates[0]:,.0f} against {rates[1]:,.0f}, {rates[0] / rates[1]:.1f} times")
