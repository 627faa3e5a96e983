"""From one demonstration to a camera student, beside its two controls."""

import time
from pathlib import Path
from typing import Any

import meta_world
from common import parser
from runs import add_options, complete

import demograft

DOOR, DOOR_FILE, DOOR_EPISODE = "AdroitHandDoorSparse-v1", "dapg/door-v0_demos.pickle", 11
TASKS = ("peg-insert-side", "bin-picking", "pick-place", "door")
EPISODES = 100


def task_of(name: str) -> dict[str, Any]:
    if name == "door":
        return {"env": DOOR}
    return {"env": meta_world.ENV, "env_args": {"env_name": f"{name}-v3", "max_episode_steps": 200}}


def prepare(data: Path, work: Path, name: str) -> None:
    """Load the one demonstration: a person's of the door, and otherwise Meta-World's script's."""
    folder = work / name
    if (folder / "demos").exists():
        return
    folder.mkdir(parents=True, exist_ok=True)
    if name == "door":
        demograft.load(data / DOOR_FILE, **task_of(name), out=folder / "all", workers=1)
        others = [each for each in range(25) if each != DOOR_EPISODE]
        demograft.select(folder / "all", drop=others, out=folder / "demos")
    else:
        meta_world.write_demonstrations(f"{name}-v3", folder / "one.npz", episodes=1)
        demograft.load(folder / "one.npz", **task_of(name), out=folder / "demos", workers=1)


def run(work: Path, name: str, method: str, seed: int) -> dict[str, Any]:
    folder, task, start = work / name, task_of(name), time.process_time()
    out = folder / f"{method}-{seed}"
    training = demograft.train(
        "graft", **task, demos=folder / "demos", out=out, seed=seed, workers=1, curve_points=0
    )
    seconds = time.process_time() - start
    metrics = demograft.evaluate(out, **task, episodes=EPISODES, workers=1)
    return {
        "success": metrics["success_rate_any_step"],
        "success_at_end": metrics["success_rate"],
        "steps": training["simulator_steps"],
        "train_seconds": round(seconds),
    }


if __name__ == "__main__":
    from functools import partial
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(name, "teacher", 0) for name in TASKS]
    print(complete(args, "students", jobs, run, partial(prepare, args.data, args.work)).to_string())
