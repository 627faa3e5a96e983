"""How soon td3 and sac reach 6,000 on HalfCheetah, from an empty replay and from a filled one."""

import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from common import parser
from runs import add_options, complete
from table import prepare

import demograft
from demograft.learning.run import Run

TASK, GOAL, SEEDS = "HalfCheetah", 6000, 3
METHODS = ("td3", "td3, filled", "sac", "sac, filled")
CURVE = {"curve_points": 20, "curve_episodes": 5}  # nothing else differs from the defaults


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    """The clock includes the learning curve's episodes."""
    folder, env = work / task, f"{task}-v5"
    out = folder / "timed" / f"{name}-{seed}"
    shutil.rmtree(out.with_name(f".{out.name}.partial"), ignore_errors=True)  # no head start
    files = {"demos": "unlabelled", "augmentations": "rollouts", "scores": "rollouts.parquet"}
    given = {key: folder / each for key, each in files.items() if name.endswith("filled")}
    start, clock, measure = time.perf_counter(), [], Run.measure

    def timed(*arguments: Any, **values: float) -> None:
        measure(*arguments, **values)
        clock.append(time.perf_counter() - start)

    with patch.object(Run, "measure", timed):
        algorithm = name.split(",")[0]
        curve = demograft.train(algorithm, env=env, out=out, seed=seed, workers=1, **given, **CURVE)
    points = zip(clock, curve["curve"])
    reached = [(round(when), each["steps"]) for when, each in points if each["return"] >= GOAL]
    return {
        "return": round(demograft.evaluate(out, env=env, workers=1)["mean_return"], 1),
        "seconds": round(clock[-1]),
        **dict(zip(("goal_seconds", "goal_steps"), reached[0] if reached else (None, None))),
    }


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(TASK, name, seed) for seed in range(SEEDS) for name in METHODS]
    results = complete(args, "cheetah", jobs, run, partial(prepare, args.data, args.work))
    print(results.sort_values(["method", "seed"]).to_string(index=False, na_rep="never"))
