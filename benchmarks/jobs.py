"""A study's jobs on Dask: eight trainings on two workers against one, and the cost of a job.

The cost is measured on 200 stages whose scripts only write their output, with one worker process
that stands in for eight.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path

from distributed import LocalCluster

import demograft
from demograft.base.hashing import hash_path
from demograft.base.params_file import editing_yaml

LOOPBACK = dict.fromkeys(("dashboard_address", "worker_dashboard_address"), "127.0.0.1:0")
TINY = """
import pathlib, sys
out = pathlib.Path("data/{}", "-".join(sys.argv[1:]))
out.mkdir(parents=True)
(out / "policy.safetensors").write_text(out.name)
"""


def study(folder: Path, seeds: int, steps: int) -> Path:
    """Return a project of PPO on Hopper, in which all but training and evaluation has been run."""
    demograft.init(folder, recipe="scratch", env="Hopper-v5")
    yaml = editing_yaml()
    params = yaml.load(folder / "params.yaml")
    ppo = {"algorithm": "ppo", "given": "task", "steps": steps, "curve_points": 0}
    params.update(seeds=list(range(seeds)), experiments={"ppo": ppo})
    yaml.dump(params, folder / "params.yaml")
    demograft.run(folder, stages="plan")
    return folder


def timed(project: Path, stages: str, workers: int, threads: int) -> float:
    """The workers are new, so their imports are counted."""
    size = {"n_workers": workers, "threads_per_worker": threads}
    with LocalCluster(**size, host="127.0.0.1", **LOOPBACK) as cluster:
        start = time.perf_counter()
        demograft.run(project, stages=stages, scheduler=cluster.scheduler_address)
        return time.perf_counter() - start


def scaling(folder: Path, steps: int) -> None:
    first = study(folder / "one", 8, steps)
    second = shutil.copytree(first, folder / "two")
    one, two = timed(first, "train", 1, 1), timed(second, "train", 2, 1)
    same = hash_path(first / "data/policies") == hash_path(second / "data/policies")
    print(f"One worker: {one:.0f} s. Two: {two:.0f} s. Ratio: {two / one:.2f}. Same bytes: {same}")


def cost(folder: Path) -> None:
    project = study(folder / "tiny", 100, 1)
    for stage, output in (("train", "policies"), ("evaluate", "evaluations")):
        (project / f"stages/{stage}.py").write_text(TINY.format(output))
    seconds = timed(project, "evaluate", 1, 8)
    assert len(list(project.glob("data/*/ppo-*/policy.safetensors"))) == 200
    print(f"200 jobs take {seconds:.0f} s: {seconds / 200:.2f} s each, with DVC's work on them.")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--steps", type=int, default=60_000, help="of each training")
    options.add_argument("--only", choices=["scaling", "cost"])
    args = options.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if args.only != "cost":
            scaling(Path(scratch), args.steps)
        if args.only != "scaling":
            cost(Path(scratch))
