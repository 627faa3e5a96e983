"""`augment` on the Adroit door, against processes that do nothing but call `env.step`.

The bare processes repeat a sample of the very rollouts that `augment` made, since the cost of a
step depends on its contacts. Only their `env.step` calls are timed, and the whole command of ours.
"""

import argparse
import subprocess
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
from common import BIN

import demograft
from demograft.simulation.tasks import make_task
from demograft.trajectories.schema import STATE_COLUMNS

ENV = "AdroitHandDoorSparse-v1"
SAMPLED_STEPS = 10_000  # for each bare process


def bare(parts: list[Path], own_actions: bool) -> tuple[float, float]:
    """One process's steps a second, and a CPU second. Its actions are ours, or else random."""
    instance, rng = make_task(ENV).instance(), np.random.default_rng(0)
    rollouts = [each for _, each in pd.concat(map(pd.read_parquet, parts)).groupby("episode_id")]
    steps, wall, cpu = 0, 0.0, 0.0
    for number in rng.permutation(len(rollouts)):
        rollout = rollouts[number]
        instance.reset(int(number))
        actions = np.stack(rollout["action"])
        if own_actions:
            instance.restore({name: rollout[name].iloc[0] for name in STATE_COLUMNS})
        else:
            actions = rng.uniform(-1, 1, actions.shape).astype(np.float32)
        wall, cpu = wall - time.perf_counter(), cpu - time.process_time()
        for action in actions:
            instance.env.step(action)
        wall, cpu = wall + time.perf_counter(), cpu + time.process_time()
        if (steps := steps + len(actions)) >= SAMPLED_STEPS:
            break
    return steps / wall, steps / cpu


def watched(command: list[object]) -> tuple[float, float, float]:
    """The seconds, CPU seconds and peak resident MB of a command and its workers together."""
    before, start, peak = psutil.Process().cpu_times(), time.perf_counter(), 0
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        top = psutil.Process(process.pid)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = [top, *top.children(recursive=True)]
                peak = max(peak, sum(each.memory_info().rss for each in family))
            time.sleep(0.2)
    if process.returncode:
        raise SystemExit(process.returncode)
    after = psutil.Process().cpu_times()
    cpu = (
        after.children_user + after.children_system - before.children_user - before.children_system
    )
    return time.perf_counter() - start, cpu, peak / 1e6


def benchmark(data: Path, folder: Path, stride: int, workers: int) -> dict[str, float]:
    demos, teacher, out = folder / "demos", folder / "teacher", folder / "rollouts"
    demograft.load(data / "dapg/door-v0_demos.pickle", env=ENV, out=demos)
    demograft.train("bc", env=ENV, demos=demos, out=teacher, steps=1000, noise=0.3, curve_points=0)
    command = [BIN / "demograft", "augment", demos, "--policy", teacher, "--out", out]
    seconds, cpu, peak = watched(
        [*command, "--rollouts", 1, "--stride", stride, "--workers", workers]
    )
    steps = pd.read_parquet(out / "_starts.parquet")["steps"].sum().item()
    result = {"steps": steps, "steps/s": round(steps / seconds), "peak MB": round(peak)}
    parts = sorted(out.glob("part-*"))
    for name, own in (("the same steps", True), ("random actions", False)):
        with ProcessPoolExecutor(workers) as pool:
            shares = [parts[first::workers] or parts for first in range(workers)]
            wall_rates, cpu_rates = zip(*pool.map(bare, shares, [own] * workers))
        result[f"bare steps/s, {name}"] = round(sum(wall_rates))
        result[f"ratio, {name}"] = round(steps / seconds / sum(wall_rates), 2)
        result[f"ratio by CPU time, {name}"] = round(steps / cpu / np.mean(cpu_rates).item(), 2)
    return result


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("data", type=Path, help="the folder that holds dapg/")
    options.add_argument(
        "--stride", type=int, default=1, help="start from every nth of 6,729 states"
    )
    options.add_argument("--workers", type=int, default=2)
    given = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(benchmark(given.data, Path(scratch), given.stride, given.workers))
