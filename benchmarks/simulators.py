"""From one demonstration to a policy in other simulators, judged in the plain simulator.

Lift has a person's episode, a different one for each seed, and the others a scripted one. The
control is `bc` on that episode. Simulators that want different packages are run apart, as with
`--only 'lift/*'`.
"""

import runpy
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import plain_robosuite
from common import parser
from runs import add_options, complete

import demograft
from demograft.trajectories.reader import Table

LIFT_FILE, LIFT_SEEDS = "robosuite/lift_9.hdf5", range(3)
LIFT_HORIZON = 400  # robomimic's
PACKAGES = {"gym_hil": "gym_hil", "panda_push": "panda_gym", "kitchen": "gymnasium_robotics"}
STEPS, EPISODES = 300_000, 100


def prepare(data: Path, work: Path, name: str) -> None:
    if (work / name).exists():
        return
    if name == "lift":
        demograft.load(data / LIFT_FILE, out=work / "lift/all", workers=1)
        every = [each["episode_id"] for each in demograft.episodes(work / "lift/all")]
        for seed in LIFT_SEEDS:
            others = every[:seed] + every[seed + 1 :]
            demograft.select(work / "lift/all", drop=others, out=work / f"lift/demos-{seed}")
    else:
        script = runpy.run_path(str(Path(__file__).parent / f"scripted/{name}.py"))
        script["demonstrate"](0, work / name / "demos-0")


def plain_success(name: str, policy: Path, env: str, env_args: dict[str, Any]) -> float:
    """The share of the scenes that end in success, with only `predict` of demograft."""
    if name == "lift":
        arguments = env_args | {"horizon": LIFT_HORIZON}
        return plain_robosuite.success_rate(policy, arguments, EPISODES, 0)
    import_module(PACKAGES[name])
    simulator, loaded, count = gymnasium.make(env, **env_args), demograft.load_policy(policy), 0
    for scene in range(EPISODES):
        np.random.seed(scene)  # noqa: NPY002  (gym-hil places the cube with the global generator)
        (observation, _), ended = simulator.reset(seed=scene), False
        while not ended:
            observation, _, *ends, info = simulator.step(loaded.predict(observation)[0])
            done = info.get("is_success") or info.get("succeed")
            done = bool(done) or (name == "kitchen" and not info["tasks_to_complete"])
            ended = any(ends)
        count += done
    return count / EPISODES


def run(work: Path, name: str, method: str, seed: int) -> dict[str, Any]:
    demos, out = work / name / f"demos-{seed}", work / name / f"{method}-{seed}"
    task = Table(demos).task.model_dump(include={"env", "env_args"})
    own = task | {"workers": 1}
    train = partial(demograft.train, **own, demos=demos, out=out, seed=seed, curve_points=0)
    training = train("graft", steps=STEPS) if method == "teacher" else train("bc")
    return {"success": plain_success(name, out, **task), "steps": training["simulator_steps"]}


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [("lift", "teacher", seed) for seed in LIFT_SEEDS]
    jobs += [(name, "teacher", 0) for name in PACKAGES]
    jobs += [(name, "clone", 0) for name in ("lift", *PACKAGES)]
    rows = complete(args, "simulators", jobs, run, partial(prepare, args.data, args.work))
    print(rows.to_string())
