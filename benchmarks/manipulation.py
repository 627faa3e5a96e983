"""`graft` on manipulation tasks whose only reward is success, beside its controls and ablations.

Each finished run is a row of the results file, so the same command continues after an interruption.
Run `--only '*/graft/*'` first, since the controls get as long as those runs took.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
import pandas as pd
from common import parser
from runs import KEYS, add_options, complete, results_file

import demograft

DOOR, RELOCATE = "AdroitHandDoorSparse-v1", "AdroitHandRelocateSparse-v1"
META_WORLD = "meta_world:Sparse-v0"
SINGLE_EPISODES = (11, 16, 18)  # of the door's demonstrations, for seeds 0, 1 and 2
STEPS, EPISODES = 600_000, 100  # the most that graft may take, and those of the evaluation
PILOT_STEPS = 8192  # a control's first seed is timed on this many steps, and on twice as many


class Case(NamedTuple):
    env: str
    file: str | None = None  # None: five episodes of Meta-World's scripted policy
    env_args: dict[str, str] = {}


CASES = {
    "door, 25": Case(DOOR, "dapg/door-v0_demos.pickle"),
    "door, 1": Case(DOOR, "dapg/door-v0_demos.pickle"),
    "pick-place": Case(META_WORLD, None, {"env_name": "pick-place-v3"}),
    "assembly": Case(META_WORLD, None, {"env_name": "assembly-v3"}),
    "relocate": Case(RELOCATE, "relocate/relocate_human.npz"),
}
CONTROLS: dict[str, tuple[str, dict[str, Any]]] = {
    "clone and PPO": ("graft", {"objective": "return", "reset_share": 1}),
    "RLPD": ("sac", {"demo_batch_size": 128, "batch_size": 128, "simulations": 16}),
}
NO_BRANCHES = "graft from resets"  # a third control, which gets as many steps as graft took
# Each ablation gets the same few steps, so that its success rate tells how fast it learns.
ABLATED = {"door, 1": 100_000, "relocate": 100_000, "pick-place": 100_000}
ABLATIONS: dict[str, dict[str, Any]] = {
    "short": {},
    "short, from resets": {"reset_share": 1},
    "short, uniform starts": {"curriculum": "uniform"},
}


def demos_of(work: Path, name: str, seed: int) -> Path:
    return work / name / (f"episode-{SINGLE_EPISODES[seed]}" if name == "door, 1" else "demos")


def prepare(data: Path, work: Path, name: str) -> None:
    case, demos = CASES[name], work / name / "demos"
    if demos.exists():
        return
    file = data / case.file if case.file else work / name / "scripted.npz"
    if not case.file:
        import meta_world

        file.parent.mkdir(parents=True, exist_ok=True)
        meta_world.write_demonstrations(case.env_args["env_name"], file)
    demograft.load(file, env=case.env, env_args=case.env_args, out=demos, workers=1)
    for seed, kept in enumerate(SINGLE_EPISODES if name == "door, 1" else ()):
        others = [each for each in range(25) if each != kept]
        demograft.select(demos, drop=others, out=demos_of(work, name, seed))


def success_rate(case: Case, policy_folder: Path) -> float:
    """The share of episodes that succeed at any step, in plain Gymnasium."""
    module = "" if ":" in case.env else "gymnasium_robotics:"
    env, successes = gymnasium.make(module + case.env, **case.env_args), 0
    policy = demograft.load_policy(policy_folder / "policy.safetensors")
    for seed in range(EPISODES):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended:
            observation, _, terminated, truncated, info = env.step(policy.predict(observation)[0])
            ended = info["success"] or terminated or truncated
        successes += bool(info["success"])
    return successes / EPISODES


def run(results: Path, work: Path, name: str, method: str, seed: int) -> dict[str, Any]:
    case, demos, out = CASES[name], demos_of(work, name, seed), work / name / f"{method}-{seed}"
    algorithm, settings = CONTROLS.get(method, ("graft", ABLATIONS.get(method, {})))
    common = {"env": case.env, "env_args": case.env_args, "demos": demos, "seed": seed}

    def train(folder: str, steps: int, **more: Any) -> tuple[dict[str, Any], float]:
        start, fixed = time.process_time(), {"workers": 1, "curve_points": 0, "steps": steps}
        training = demograft.train(
            algorithm, out=out / folder, **common, **fixed, **settings, **more
        )
        return training, time.process_time() - start

    steps, inputs = ABLATED[name] if method in ABLATIONS else STEPS, {}
    if method == NO_BRANCHES:
        steps = int(pd.read_csv(results, index_col=KEYS).loc[(name, "graft", seed), "steps"])
        settings = {"reset_share": 1}
    if method in CONTROLS:
        done = pd.read_csv(results, index_col=KEYS)
        allowed = done.loc[(name, "graft", seed), "seconds"]
        inputs = {"update_ratio": 0.25, "warmup_steps": 1000} if algorithm == "sac" else {}
        if (name, method, 0) in done.index:
            first = done.loc[(name, method, 0)]
            steps = round(allowed * first["steps"] / first["seconds"])
        else:
            short, long = (train(f"pilot-{k}", k * PILOT_STEPS, **inputs)[1] for k in (1, 2))
            rate = PILOT_STEPS / max(long - short, long / 4)
            steps = round(PILOT_STEPS + rate * (allowed - short))
    training, seconds = train("policy", steps, **inputs)
    return {
        "success": success_rate(case, out / "policy"),
        "steps": training["simulator_steps"],
        "seconds": round(seconds),
    }


if __name__ == "__main__":
    args = add_options(parser(__doc__)).parse_args()
    jobs = [(name, "graft", seed) for seed in range(3) for name in CASES]
    jobs += [(name, method, seed) for seed in range(3) for name in CASES for method in CONTROLS]
    jobs += [("door, 1", NO_BRANCHES, seed) for seed in range(3)]
    jobs += [(name, method, seed) for seed in range(3) for name in ABLATED for method in ABLATIONS]
    one_run = partial(run, results_file(args, "manipulation"))
    rows = complete(args, "manipulation", jobs, one_run, partial(prepare, args.data, args.work))
    print(rows.sort_values("seed").groupby(["task", "method"]).agg(list).to_string())
