"""Steps a second of our `her` and of Stable-Baselines3's, at equal settings, on FetchPush.

Both run TD3 with our defaults and one-step targets, on two cores. The clock starts with the first
update, and each figure is the median of its turns.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import gymnasium
import torch
from stable_baselines3 import TD3, HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

import demograft
from demograft.learning.collector import Collector
from demograft.learning.off_policy.agent import Agent
from demograft.simulation.batched.physics import BatchedPhysics

ENV, TURNS, WARMUP, STEPS = "FetchPush-v4", 3, 1024, 3072
OURS = demograft.HERSettings(n_step=1, warmup_steps=WARMUP, steps=WARMUP + STEPS, curve_points=0)
RATIO = demograft.HERSettings().ratio


def ours():
    """The rate, and the share of the time that went to updates, `mj_step` and `mj_forward`."""
    calls = {"step": [], "physics": [], "update": []}

    def timed(name, function):
        def call(*arguments):
            start, result = time.perf_counter(), function(*arguments)
            calls[name].append((start, time.perf_counter()))
            return result

        return call

    with (
        tempfile.TemporaryDirectory() as folder,
        patch.object(Collector, "step", timed("step", Collector.step)),
        patch.object(BatchedPhysics, "step", timed("physics", BatchedPhysics.step)),
        patch.object(BatchedPhysics, "derive", timed("physics", BatchedPhysics.derive)),
        patch.object(Agent, "update", timed("update", Agent.update)),
    ):
        settings = OURS.model_dump(exclude_defaults=True) | {"update_ratio": RATIO}
        demograft.train("her", env=ENV, out=Path(folder, "out"), **settings)
    first, last = calls["step"][-STEPS // OURS.simulations][0], calls["update"][-1][1]
    work = sum(end - start for start, end in calls["physics"] + calls["update"] if start >= first)
    return STEPS / (last - first), work / (last - first)


def peer(kind):
    """With one torch thread, and the simulations in one process or in many."""
    torch.set_num_threads(1)
    make = partial(gymnasium.make, f"gymnasium_robotics:{ENV}")
    options = {"start_method": "fork"} if kind is SubprocVecEnv else None
    env = make_vec_env(make, OURS.simulations, seed=0, vec_env_cls=kind, vec_env_kwargs=options)
    model = TD3(
        "MultiInputPolicy",
        env,
        buffer_size=10 * STEPS,
        replay_buffer_class=HerReplayBuffer,
        batch_size=OURS.batch_size,
        learning_starts=WARMUP,
        gradient_steps=round(RATIO * OURS.simulations),
        policy_kwargs={"net_arch": {"pi": OURS.hidden, "qf": OURS.critic_hidden}},
        device="cpu",
    )
    model.learn(WARMUP)
    start = time.perf_counter()
    model.learn(STEPS, reset_num_timesteps=False)
    seconds = time.perf_counter() - start
    env.close()
    return STEPS / seconds


if __name__ == "__main__":
    turns = [(*ours(), peer(DummyVecEnv), peer(SubprocVecEnv)) for _ in range(TURNS)]
    rate, share, *peers = map(statistics.median, zip(*turns))
    print(f"demograft: {rate:,.0f} steps a second, {share:.0%} of what physics and updates allow")
    print("Stable-Baselines3: {:,.0f} in one process, and {:,.0f} in many".format(*peers))
    print(f"Ratio to the better: {rate / max(peers):.1f}")
