"""How soon td3 and sac reach 6,000 on HalfCheetah, from an empty replay and from a filled one."""

import tempfile
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from common import parser
from runs import add_options, complete
from table import prepare

import demograft
from demograft.learning.curve import LearningCurve
from demograft.policies.file import save_policy
from demograft.policies.policy import Policy

TASK, GOAL, SEEDS = "HalfCheetah", 6000, 3
METHODS = ("td3", "td3, filled", "sac", "sac, filled")
CURVE = {"curve_points": 20, "curve_episodes": 4}  # nothing else differs from the defaults


class Stop(Exception):
    """A filled run ends at the goal."""


def run(work: Path, task: str, name: str, seed: int) -> dict[str, Any]:
    """The clock includes the learning curve's episodes."""
    folder, env, (algorithm, _, filled) = work / task, f"{task}-v5", name.partition(", ")
    files = {"demos": "unlabelled", "augmentations": "rollouts", "scores": "rollouts.parquet"}
    given = {key: folder / each for key, each in files.items() if filled}
    start, goal, measure = time.perf_counter(), {}, LearningCurve.measure

    def timed(
        curve: LearningCurve, policy: Policy, steps: int, total: int, **values: float
    ) -> None:
        measure(curve, policy, steps, total, **values)
        save_policy(policy, last)
        if not goal and curve.points[-1]["return"] >= GOAL:
            goal.update(goal_seconds=round(time.perf_counter() - start), goal_steps=steps)
            if filled:
                raise Stop

    with tempfile.TemporaryDirectory() as scratch:
        out, last = Path(scratch, "out"), Path(scratch, "last")
        with patch.object(LearningCurve, "measure", timed), suppress(Stop):
            demograft.train(algorithm, env=env, out=out, seed=seed, workers=1, **given, **CURVE)
        seconds = round(time.perf_counter() - start)
        returned = demograft.evaluate(last, env=env, workers=1)["mean_return"]
    return {"return": round(returned, 1), "seconds": seconds, **goal}


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(TASK, name, seed) for seed in range(SEEDS) for name in METHODS]
    results = complete(args, "cheetah", jobs, run, partial(prepare, args.data, args.work))
    print(results.sort_values(["method", "seed"]).to_string(index=False, na_rep="never"))
