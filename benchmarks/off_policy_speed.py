"""Off-policy updates a second on one core: ours, ours with `torch.compile`, and SBX's on JAX.

Each contender is a new process with an empty compiler cache. Its start-up is the time of its first
round of updates, less that of a later round. SBX needs `pip install sbx-rl`.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from statistics import median
from unittest.mock import patch

ENV, SIMULATIONS, ROUNDS = "HalfCheetah-v5", 16, 40  # a round has an update for each simulation
SIZES = {"256, 256; 256": ([256, 256], 256), "128, 128; 128": ([128, 128], 128)}
POLICY_DELAY = {"td3": 2, "sac": 1}


def ours(algorithm: str, layers: list[int], batch: int, compiles: bool) -> list[float]:
    import torch

    import demograft
    from demograft.learning.networks.actor import Actor
    from demograft.learning.networks.critics import TwinCritic
    from demograft.learning.off_policy.agent import Agent

    if compiles:  # These are all of the networks. Their gradients are compiled with them.
        TwinCritic.values = torch.compile(TwinCritic.values, dynamic=False)
        Actor.gaussian = torch.compile(Actor.gaussian, dynamic=False)
    settings = {"hidden": layers, "critic_hidden": layers, "batch_size": batch, "n_step": 1}
    settings |= {"simulations": SIMULATIONS, "update_ratio": 1, "warmup_steps": 0}
    settings |= {"policy_delay": POLICY_DELAY[algorithm], "precision": "float32", "curve_points": 0}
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


def cell(contender: str, algorithm: str, size: str, python: str) -> str:
    with tempfile.TemporaryDirectory() as cache:
        command = [python, __file__, "--one", contender, algorithm, size]
        env = os.environ | {"TORCHINDUCTOR_CACHE_DIR": cache, "TORCHINDUCTOR_COMPILE_THREADS": "1"}
        output = subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout
    times = json.loads(output.splitlines()[-1])
    rounds = [later - earlier for earlier, later in pairwise(times)]
    steady = median(rounds)
    return f"{SIMULATIONS / steady:.0f} after {max(0, sum(rounds[:2]) - 2 * steady):.0f} s"


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--sbx-python", default=sys.executable, help="a Python that has SBX")
    options.add_argument("--one", nargs=3, help=argparse.SUPPRESS)
    args = options.parse_args()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    if args.one:
        contender, algorithm, size = args.one
        if contender == "sbx":
            print(peer(algorithm, *SIZES[size]))
        else:
            print(ours(algorithm, *SIZES[size], compiles=contender == "compiled"))
        sys.exit()
    print("| | Layers; batch | Ours | With `torch.compile` | SBX |")
    pythons = {"ours": sys.executable, "compiled": sys.executable, "sbx": args.sbx_python}
    for algorithm in POLICY_DELAY:
        for size in SIZES:
            cells = [cell(name, algorithm, size, python) for name, python in pythons.items()]
            print(f"| `{algorithm}` | {size} | {' | '.join(cells)} |", flush=True)
