"""What the benchmarks share: the public files, and measuring a command."""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import demograft

BIN = Path(sys.executable).parent
FILES = {
    "Swimmer": "2iwil/Swimmer-v2_mixture.npy",
    "Hopper": "2iwil/Hopper-v2_mixture.npy",
    "HalfCheetah": "vild/HalfCheetah-v2_TRAJ-N1000_*.h5",
    "Walker2d": "2iwil/Walker2d-v2_mixture.npy",
}


BEST = {"Swimmer": 338, "Hopper": 3297, "HalfCheetah": 4020, "Walker2d": 4026}  # demonstrators


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def parser(description: str) -> argparse.ArgumentParser:
    made = argparse.ArgumentParser(description=description)
    made.add_argument("data", type=Path, help="the folder of public files, such as 2iwil/")
    return made


def measure(*command: object, cwd: Path | None = None, **variables: str) -> Cost:
    """Wall time and peak resident memory, from the process's start to its end."""
    env = {**os.environ, "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", **variables}
    # Through a small parent, or the peak would start from this process's own.
    report = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True, stdout=2);"
    report += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    start = time.perf_counter()
    arguments = [sys.executable, "-S", "-c", report, *map(str, command)]
    done = subprocess.run(arguments, cwd=cwd, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    return Cost(time.perf_counter() - start, int(done.stdout) / 1024)


def prepare(files: list[Path], env: str, folder: Path, **env_args: Any) -> list[object]:
    """Load the files and clone a teacher, as the pipeline does. Returns the augment command."""
    demos, teacher = folder / "demos", folder / "teacher"
    demograft.load(files, env=env, env_args=env_args, out=demos)
    demograft.train("bc", env=env, demos=demos, out=teacher, noise=0.3, curve_points=0)
    return ["demograft", "augment", demos, "--policy", teacher, "--out", folder / "rollouts"]
