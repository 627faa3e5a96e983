"""Updates a second of our TD3 and SAC and Stable-Baselines3's, at equal settings, on HalfCheetah.

Each update comes with one simulator step, of 16 simulations. The contenders take turns, so that a
drift in the machine's speed reaches all of them.
"""

import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

import demograft

ENV, SIMULATIONS, BATCH, TURNS = "HalfCheetah-v5", 16, 256, 3
PEERS = {"td3": (TD3, 2), "sac": (SAC, 1)}  # and the policy_delay that each has


def ours(algorithm, layers, precision, updates=800):
    settings = {"hidden": layers, "critic_hidden": layers, "batch_size": BATCH, "n_step": 1}
    settings |= {"simulations": SIMULATIONS, "update_ratio": 1, "warmup_steps": 0}
    settings |= {"policy_delay": PEERS[algorithm][1], "precision": precision, "curve_points": 0}
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        demograft.train(algorithm, env=ENV, out=Path(folder, "out"), steps=updates, **settings)
        return updates / (time.perf_counter() - start)


def peer(algorithm, layers, threads, updates=320):
    """Making its environments and networks is not timed."""
    torch.set_num_threads(threads)
    model = PEERS[algorithm][0](
        "MlpPolicy",
        make_vec_env(ENV, SIMULATIONS, seed=0),
        batch_size=BATCH,
        learning_starts=0,
        gradient_steps=SIMULATIONS,
        policy_kwargs={"net_arch": layers},
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(updates)
    return updates / (time.perf_counter() - start)


if __name__ == "__main__":
    contenders = {name: partial(ours, precision=name) for name in ("auto", "float32")}
    contenders |= {f"peer, {n} threads": partial(peer, threads=n) for n in (1, 2)}
    for contender in contenders.values():
        contender("td3", [8], updates=SIMULATIONS)  # pays for the imports
    for layers in ([256, 256], [128, 128]):
        for algorithm in PEERS:
            turns = [
                [each(algorithm, layers) for each in contenders.values()] for _ in range(TURNS)
            ]
            auto, exact, *peers = map(statistics.median, zip(*turns))
            best = max(peers)
            print(f"{algorithm} {layers}: {auto:,.0f} against {best:,.0f}, {auto / best:.1f} times")
            print(f"  in float32: {exact:,.0f}, {exact / best:.1f} times", flush=True)
