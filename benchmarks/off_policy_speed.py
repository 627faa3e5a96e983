"""Off-policy updates a second on one core: ours, and SBX's on JAX, both in float32.

Each update comes with one step of HalfCheetah. Each contender is a new process, they take turns,
and a figure is that of the median round of all turns. SBX needs `pip install sbx-rl`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise, product
from statistics import median
from unittest.mock import patch

ENV, SIMULATIONS, ROUNDS = "HalfCheetah-v5", 16, 40  # a round has an update for each simulation
SIZES = {"256, 256; 256": ([256, 256], 256), "128, 128; 128": ([128, 128], 128)}
TURNS = 2
POLICY_DELAY = {"td3": 2, "sac": 1}


def ours(algorithm: str, layers: list[int], batch: int) -> list[float]:
    import demograft
    from demograft.learning.off_policy.agent import Agent

    settings = {"hidden": layers, "critic_hidden": layers, "batch_size": batch, "n_step": 1}
    settings |= {"simulations": SIMULATIONS, "update_ratio": 1, "warmup_steps": 0}
    settings |= {"policy_delay": POLICY_DELAY[algorithm], "curve_points": 0}
    times, update = [], Agent.update

    def timed(agent, batch, number, decay):
        if number % SIMULATIONS == 0:
            times.append(time.perf_counter())
        return update(agent, batch, number, decay)

    with tempfile.TemporaryDirectory() as out, patch.object(Agent, "update", timed):
        steps = SIMULATIONS * (ROUNDS + 1)
        demograft.train(algorithm, env=ENV, out=out, steps=steps, workers=1, **settings)
    return times


def peer(algorithm: str, layers: list[int], batch: int) -> list[float]:
    import jax
    import sbx
    from stable_baselines3.common.env_util import make_vec_env

    model = getattr(sbx, algorithm.upper())(
        "MlpPolicy",
        make_vec_env(ENV, SIMULATIONS, seed=0),
        batch_size=batch,
        learning_starts=0,
        gradient_steps=SIMULATIONS,
        policy_kwargs={"net_arch": layers},
    )
    times, train = [], model.train

    def timed(*arguments, **keywords):
        times.append(time.perf_counter())
        train(*arguments, **keywords)
        jax.block_until_ready(model.policy.qf_state)

    model.train = timed
    model.learn(SIMULATIONS * (ROUNDS + 1))
    return times


def round_seconds(contender: str, algorithm: str, size: str, python: str) -> list[float]:
    output = subprocess.check_output([python, __file__, "--one", contender, algorithm, size])
    return [later - earlier for earlier, later in pairwise(json.loads(output.splitlines()[-1]))]


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--sbx-python", default=sys.executable, help="a Python that has SBX")
    options.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    args = options.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if args.one:
        contender, algorithm, size = args.one
        print((peer if contender == "sbx" else ours)(algorithm, *SIZES[size]))
        sys.exit()
    print("| | Layers; batch | Ours | SBX | Ratio |")
    pythons = {"ours": sys.executable, "sbx": args.sbx_python}
    for algorithm, size in product(POLICY_DELAY, SIZES):
        rounds = {name: [] for name in pythons}
        for _, name in product(range(TURNS), pythons):
            rounds[name] += round_seconds(name, algorithm, size, pythons[name])
        own, other = (SIMULATIONS / median(each) for each in rounds.values())
        print(
            f"| `{algorithm}` | {size} | {own:.0f} | {other:.0f} | {own / other:.2f} |", flush=True
        )
