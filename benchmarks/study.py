"""The default study: whether it succeeds with any seed, and how long it takes.

`seeds` plays the chain from the demonstration to the student for each of ten seeds, which is then
the seed of the teacher, of the augmentations and of both students. `time` runs the whole study,
and then that of an earlier commit. For that, the machine should be otherwise idle.
"""

import argparse
import contextlib
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
from common import measure, source_of
from runs import add_options, complete

import demograft
from demograft.base.machine import core_count
from demograft.base.params_file import read_params

ROOT = Path(__file__).resolve().parents[1]
EARLIER = "75ceec4"  # whose default study trained `graft` and its control, and stored no rollouts
SEEDS, GOAL = 10, 0.9


def chain(work: Path, task: str, method: str, seed: int) -> dict[str, Any]:
    """Return the success rates of the teacher and of each experiment, by params.yaml."""
    params, folder, start = (
        read_params(ROOT),
        work.resolve() / f"{task}-{seed}",
        time.process_time(),
    )
    own = {"env": params["env"], "env_args": params["env_args"], "workers": 1}
    demos, teacher, rollouts = folder / "demos", folder / "teacher", folder / "augmentations"

    def success(policy: Path) -> float:
        return demograft.evaluate(policy, **own, **params["evaluate"])["success_rate"]

    with contextlib.chdir(ROOT):  # where envs/ is
        demograft.load(**own, **params["load"], out=demos)
        graft = params["teacher"]["graft"] | {"curve_points": 0}  # A curve changes no weight.
        trained = demograft.train("graft", **own, demos=demos, out=teacher, seed=seed, **graft)
        row = {"teacher": success(teacher), "teacher_steps": trained["simulator_steps"]}
        # A failing teacher counts as a failure of its student, and does not end the measurement.
        augment = params["augment"] | {"seed": seed, "min_success": 0}
        demograft.augment(demos, policy=teacher, out=rollouts, **own, **augment)
        rendered = {"demos": folder / "rendered_demos", "augmentations": folder / "rendered"}
        for table, out in zip((demos, rollouts), rendered.values()):
            demograft.render(table, out=out, **own, **params["render"])
        given = {"rendered": rendered, "rendered_demos": {"demos": rendered["demos"]}}
        for name, settings in params["experiments"].items():
            settings = {"cameras": params["render"]["cameras"], **settings, "curve_points": 0}
            algorithm, inputs = settings.pop("algorithm"), given[settings.pop("given")]
            demograft.train(algorithm, **own, **inputs, out=folder / name, seed=seed, **settings)
            row[name] = success(folder / name)
    return row | {"seconds": round(time.process_time() - start)}


def over_seeds(args: argparse.Namespace) -> None:
    jobs = [("puck", "study", seed) for seed in range(args.first, args.first + SEEDS)]
    rows = complete(args, "study", jobs, chain).sort_values("seed")
    print(rows.to_string(index=False))
    print(
        f"The student reaches {GOAL:.0%} with {(rows.student >= GOAL).sum()} of {len(rows)} seeds."
    )


def busy_seconds() -> float:
    times = psutil.cpu_times()
    return times.user + times.nice + times.system


def timed(name: str, source: Path, project: Path) -> float:
    """Run the default study of the checkout at `source`, and return its wall time."""
    library = {"PYTHONPATH": str(source / "src")}
    measure("demograft", "init", project, "--recipe", "puck", **library)
    before = busy_seconds()
    wall = measure("demograft", "run", cwd=project, **library).seconds
    busy, again = busy_seconds() - before, measure("demograft", "run", cwd=project, **library)
    metrics = json.loads((project / "data/report/metrics.json").read_bytes())
    rates = ", ".join(f"`{k}` {each['success_rate']:.0%}" for k, each in metrics.items())
    print(f"| {name} | {wall:.0f} s | {busy:.0f} s | {again.seconds:.1f} s | {rates} |", flush=True)
    return wall


def against_earlier(args: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder, earlier = (
            args.keep or Path(scratch),
            source_of(args.against, Path(scratch, "source")),
        )
        print("| Study | Wall time | Processor time | A second run | Success |")
        now = timed("present", ROOT, folder.resolve() / "present")
        then = timed(args.against, earlier, folder.resolve() / "earlier")
    print(f"On {core_count()} cores, the study takes {now / then:.2f} times as long as it did.")


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    parts = options.add_subparsers(required=True)
    seeds, timing = add_options(parts.add_parser("seeds")), parts.add_parser("time")
    seeds.add_argument("--first", type=int, default=0, help="the first seed; tuning used 100 on")
    seeds.set_defaults(main=over_seeds)
    timing.add_argument("--against", default=EARLIER, help="the commit to compare with")
    timing.add_argument("--keep", type=Path, help="an empty folder in which to leave the studies")
    timing.set_defaults(main=against_earlier)
    arguments = options.parse_args()
    arguments.main(arguments)
