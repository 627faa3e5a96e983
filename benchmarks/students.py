"""From one demonstration to a camera student, beside its two controls.

The cameras, the robot's columns and all other settings are those that `init` chooses. Each run has
one core, and its seconds are processor time. Run the teachers first, and then the students, with
`--only '*/teacher/*'` and `--only '*/student/*'`, since each later run builds on their files.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import meta_world
from common import parser
from replays import write_replays
from runs import add_options, complete

import demograft
from demograft.base.params_file import read_params
from demograft.trajectories.reader import Table

DOOR, DOOR_FILE, DOOR_EPISODE = "AdroitHandDoorSparse-v1", "dapg/door-v0_demos.pickle", 11
TASKS = ("peg-insert-side", "bin-picking", "pick-place", "door")
METHODS = ("teacher", "student", "demonstration alone", "noisy replays")
EPISODES = 100
TEACHER = {"door": {"steps": 500_000}}
FIXED = ("algorithm", "given", "curve_points")  # the keys of an experiment that are not passed on


def task_of(name: str) -> dict[str, Any]:
    if name == "door":
        return {"env": DOOR}
    return {"env": meta_world.ENV, "env_args": meta_world.arguments(name)}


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
    folder, own, row = work / name, task_of(name) | {"workers": 1}, {}
    demos, out = folder / "demos", folder / f"{method}-{seed}"

    def timed(stage: str, function: Callable, *given: Any, **keys: Any) -> Any:
        start, result = time.process_time(), function(*given, **own, **keys)
        row[f"{stage}_seconds"] = round(time.process_time() - start)
        return result

    train = partial(timed, "train", demograft.train, out=out, seed=seed, curve_points=0)
    if method == "teacher":
        row["steps"] = train("graft", demos=demos, **TEACHER.get(name, {}))["simulator_steps"]
    else:
        params = study_of(work, name)
        view, inputs = params["render"], {"demos": folder / "rendered_demos"}
        if not inputs["demos"].exists():
            demograft.render(demos, **own, **view, out=inputs["demos"])
        if method != "demonstration alone":
            table, rendered = (folder / f"{method}-{seed}-{k}" for k in ("rows", "rendered"))
            if method == "student":
                teacher, settings = folder / f"teacher-{seed}", params["augment"] | {"seed": seed}
                counts = timed(
                    "augment", demograft.augment, demos, policy=teacher, out=table, **settings
                )
                row["failed_scenes"] = counts["failed_scenes"]
            elif not table.exists():
                scenes = Table(folder / f"student-{seed}-rows")
                noise = scenes.metadata.settings["noise"]
                write_replays(demos, table, scenes.rows, noise, **task_of(name))
            if method == "student" or not rendered.exists():
                timed("render", demograft.render, table, out=rendered, **view)
            row |= {"noise": Table(table).metadata.settings["noise"], "rows": Table(table).rows}
            inputs["augmentations"] = rendered
        student = {k: v for k, v in params["experiments"]["student"].items() if k not in FIXED}
        train(
            "bc", cameras=[each.partition(":")[0] for each in view["cameras"]], **inputs, **student
        )
    metrics = demograft.evaluate(out, **own, episodes=EPISODES)
    return {
        "success": metrics["success_rate_any_step"],
        "success_at_end": metrics["success_rate"],
    } | row


def study_of(work: Path, name: str) -> dict[str, Any]:
    """The params.yaml that `init` writes for this demonstration."""
    if not (project := work / name / "study").exists():
        demograft.init(project, demos=work / name / "demos", **task_of(name))
    return read_params(project)


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(name, method, 0) for method in METHODS for name in TASKS]
    print(complete(args, "students", jobs, run, partial(prepare, args.data, args.work)).to_string())
