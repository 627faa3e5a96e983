"""Updates a second of our TD3 and SAC and Stable-Baselines3's, at equal settings, on HalfCheetah.

Each update comes with one simulator step, of 16 simulations. Only the loops are timed, and not
making the simulations or networks. The contenders take turns, so that a drift in the machine's
speed reaches all of them, and each figure is the median of its turns.
"""

import statistics
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path
from unittest.mock import patch

import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

import demograft
from demograft.learning.run import Run

ENV, SIMULATIONS, TURNS = "HalfCheetah-v5", 16, 5
# Layers and batch size: the peer's defaults for TD3 and for SAC, and those of our critics.
SIZES = (([400, 300], 256), ([256, 256], 256), ([128, 128], 128))
PEERS = {"td3": (TD3, 2), "sac": (SAC, 1)}  # and the policy_delay that each has


def ours(algorithm, layers, batch, threads, precision="auto", updates=128):
    settings = {"hidden": layers, "critic_hidden": layers, "batch_size": batch, "n_step": 1}
    settings |= {"simulations": SIMULATIONS, "update_ratio": 1, "warmup_steps": 0, "steps": updates}
    settings |= {"policy_delay": PEERS[algorithm][1], "update_threads": threads, "curve_points": 0}
    seconds, rounds = [], Run.rounds

    def timed(*arguments):
        for number in rounds(*arguments):
            start = time.perf_counter()
            yield number
            seconds.append(time.perf_counter() - start)

    with tempfile.TemporaryDirectory() as folder, patch.object(Run, "rounds", timed):
        out = Path(folder, "out")
        demograft.train(algorithm, env=ENV, out=out, precision=precision, workers=1, **settings)
    return updates / sum(seconds)


def peer(algorithm, layers, batch, threads, updates=64):
    torch.set_num_threads(threads)
    model = PEERS[algorithm][0](
        "MlpPolicy",
        make_vec_env(ENV, SIMULATIONS, seed=0),
        batch_size=batch,
        learning_starts=0,
        gradient_steps=SIMULATIONS,
        policy_kwargs={"net_arch": layers},
        device="cpu",
    )
    start = time.perf_counter()
    model.learn(updates)
    return updates / (time.perf_counter() - start)


if __name__ == "__main__":
    contenders = [partial(each, threads=threads) for each in (ours, peer) for threads in (1, 2)]
    contenders.append(partial(ours, threads=2, precision="float32"))
    print("| | Size | Ours: 1, 2 threads | Peer: 1, 2 | Ours in float32 | Ratio of the best |")
    for algorithm, size in product(PEERS, SIZES):
        turns = [[each(algorithm, *size) for each in contenders] for _ in range(TURNS)]
        rates = [*map(statistics.median, zip(*turns))]
        cells = "{:.0f}, {:.0f} | {:.0f}, {:.0f} | {:.0f}".format(*rates)
        ratio = max(rates[:2]) / max(rates[2:4])
        print(f"| {algorithm} | {size} | {cells} | {ratio:.1f} |", flush=True)
