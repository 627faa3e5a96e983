"""`graft` from one demonstration, with every default, judged in the plain simulator.

Each finished run is a row of the results file, so the same command continues after an interruption.
Run `--only '*/graft/*'` first, since a control gets the steps that its teacher took. Can and Square
need robosuite's MuJoCo, and are run apart.
"""

import runpy
import time
from collections.abc import Iterator
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import meta_world
import numpy as np
import pandas as pd
import plain_robosuite
from common import parser
from runs import KEYS, add_options, complete, results_file

import demograft
from demograft.trajectories.reader import Table

EPISODES, COVERAGE = 100, 0.85


class Case(NamedTuple):
    steps: int  # the most that it may take
    env: str | None = None  # None is a scripted episode of Meta-World or robosuite
    file: str = ""
    episodes: tuple[tuple[int, ...], ...] = ((0,),)  # of the file, for each seed


DOOR = "AdroitHandDoorSparse-v1", "dapg/door-v0_demos.pickle"
RELOCATE = "AdroitHandRelocateSparse-v1", "relocate/relocate_human.npz"
PUSHT = "gym_pusht/PushT-v0", "pusht/pusht_cchi_v7_replay.zarr"
CASES = {name: Case(300_000) for name in meta_world.TASKS} | {
    "door": Case(250_000, *DOOR, ((11,), (16,), (18,))),
    "relocate": Case(500_000, *RELOCATE, ((0,), (1,), (2,))),
    "can": Case(400_000),
    "square": Case(400_000),
    "pusht": Case(300_000, *PUSHT, (tuple(range(10)),)),
}
# The control never branches, and still follows the demonstration in new scenes.
METHODS: dict[str, dict[str, Any]] = {"graft": {}, "from resets": {"reset_share": 1}}
CONTROLLED = meta_world.TASKS[::5]


def prepare(data: Path, work: Path, name: str) -> None:
    case, folder = CASES[name], work / name
    if (folder / f"demos-{len(case.episodes) - 1}").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if name in meta_world.TASKS:
        meta_world.write_demonstrations(f"{name}-v3", folder / "scripted.npz", 1)
        task = {"env": meta_world.ENV, "env_args": meta_world.arguments(name), "workers": 1}
        demograft.load(folder / "scripted.npz", **task, out=folder / "demos-0")
    elif case.env is None:
        script = runpy.run_path(str(Path(__file__).parent / "scripted/robosuite_tasks.py"))
        script["demonstrate"](name, meta_world.FIRST_SEED, folder / "demos-0")
    else:
        success = f"info:coverage>={COVERAGE}" if name == "pusht" else None
        demograft.load(
            data / case.file, env=case.env, success=success, out=folder / "all", workers=1
        )
        every = [each["episode_id"] for each in demograft.episodes(folder / "all")]
        for seed, kept in enumerate(case.episodes):
            others = [each for place, each in enumerate(every) if place not in kept]
            demograft.select(folder / "all", drop=others, out=folder / f"demos-{seed}")


def plain_episodes(name: str, policy: Path, task: dict[str, Any]) -> Iterator[tuple[Any, Any]]:
    """Each new scene's observations and successes, with only `predict` of demograft."""
    if task["env"].startswith("robosuite:"):
        yield from plain_robosuite.episodes(policy, task["env_args"], EPISODES, 0, task["env"][10:])
        return
    import_module("gym_pusht" if name == "pusht" else "gymnasium_robotics")
    env, loaded = gymnasium.make(task["env"], **task["env_args"]), demograft.load_policy(policy)
    for scene in range(EPISODES):
        (observation, _), ended, rows = env.reset(seed=scene), False, []
        while not ended:
            observation, _, *ends, info = env.step(loaded.predict(observation)[0])
            succeeds = info["coverage"] >= COVERAGE if name == "pusht" else info["success"]
            rows.append((observation, bool(succeeds)))
            ended = any(ends)
        yield tuple(map(np.array, zip(*rows)))


def jerk(hand: np.ndarray) -> float:
    return float(np.sqrt(np.square(np.diff(hand, 3, axis=0)).sum(1).mean()))


def motion(episodes: list[tuple[Any, Any]], demos: Path) -> dict[str, float]:
    """Medians for Meta-World's hand: its jerk until the success as a share of the demonstrator's,
    and the millimetres that it goes in the last 20 steps."""
    shown = jerk(demograft.transitions(demos)["observations"][:, :3])
    hands = [(seen[:, :3], succeeds.argmax()) for seen, succeeds in episodes if succeeds[-1]]
    jerks = [jerk(hand[: max(first, 4)]) / shown for hand, first in hands]
    drifts = [np.linalg.norm(np.diff(hand[-21:], axis=0), axis=1).sum() for hand, _ in hands]
    if not hands:
        return {}
    return {"jerk": round(np.median(jerks), 2), "drift_mm": round(1000 * np.median(drifts), 1)}


def run(results: Path, work: Path, name: str, method: str, seed: int) -> dict[str, Any]:
    demos, out = work / name / f"demos-{seed}", work / name / f"{method}-{seed}"
    task, steps = (
        Table(demos).task.model_dump(include={"env", "env_args", "success"}),
        CASES[name].steps,
    )
    if method != "graft":
        steps = int(pd.read_csv(results, index_col=KEYS).loc[(name, "graft", seed), "steps"])
    start, own = time.process_time(), {"workers": 1, "curve_points": 0, "seed": seed}
    training = demograft.train(
        "graft", **task, demos=demos, out=out, steps=steps, **own, **METHODS[method]
    )
    seconds, episodes = time.process_time() - start, list(plain_episodes(name, out, task))
    return {
        "success": np.mean([succeeds[-1] for _, succeeds in episodes]),
        "success_any_step": np.mean([succeeds.any() for _, succeeds in episodes]),
        "steps": training["simulator_steps"],
        "seconds": round(seconds),
        "guide": round(training.get("guide", {}).get("success", np.nan), 2),
        **(motion(episodes, demos) if name in meta_world.TASKS else {}),
    }


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(name, "graft", seed) for name in CASES for seed in range(len(CASES[name].episodes))]
    jobs += [(name, "from resets", 0) for name in CONTROLLED]
    one_run = partial(run, results_file(args, "manipulation"))
    rows = complete(args, "manipulation", jobs, one_run, partial(prepare, args.data, args.work))
    print(rows.to_string())
