"""Fitting a recipe's settings to the user's demonstrations, and to their task and its speed."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.evaluation.phases import SHIPPED
from demograft.simulation.task import Task
from demograft.simulation.variants import Varied

MOST_STARTS, MOST_PROFILE_STARTS = 6000, 60  # for a longer file, the strides grow
MOST_BESIDE_SCENES = 16, 8  # the same two, where the scenes make the dataset
ENOUGH_TO_CLONE = 100  # episodes
CURVE_EPISODES = 20  # a success rate over fewer episodes says little
MOST_GAMMA = 0.999  # that `score` takes

# A slow task's study gets this many seconds of simulation on one core. These are the shares of it
# that the rollouts may take; training gets what they leave.
STUDY_SECONDS = 900
SHARES = {"augment": 0.12, "profile": 0.03}
FEWEST_ROLLOUTS, FEWEST_STEPS = 2, 50_000
STEP_SECONDS, SECONDS_PER_FREEDOM = 60e-6, 12e-6  # of a step, and for each degree of freedom
MASSES = [0.75, 1, 1.25], [0.5, 1.5], [0.25, 2]  # for training, and for ever harder evaluations


def fit_sizes(params: Any, task: Task, audit: dict[str, Any]) -> None:
    """Edit `params` for the files that the `audit` describes."""
    rows, augments = audit["distinct_rows"], bool(params["stages"]["augment"])
    has_scenes = augments and params["augment"].get("scenes")
    most, most_profiled = MOST_BESIDE_SCENES if has_scenes else (MOST_STARTS, MOST_PROFILE_STARTS)
    if augments and rows > most:
        params["augment"]["stride"] *= math.ceil(rows / most)
        params["profile"]["stride"] = math.ceil(rows / most_profiled)
    if has_scenes and audit["episodes"] >= ENOUGH_TO_CLONE:
        log.info("So many episodes can teach a student, so a weak teacher will not stop the study.")
        params["augment"]["min_success"] = 0
    # The recipes are sized for the batched path. An ordinary environment can be far slower.
    if task.installed and task.path == "gymnasium" and not has_scenes:
        fit_to_speed(params, rows, task.spec.step_limit, steps_per_second(task))
    if augments:
        lengths = {round(each["rows"] / max(1, each["episodes"])) for each in audit["files"]}
        for section in (params["augment"], params["profile"]):
            section["stride"] = spread_stride(section["stride"], rows, lengths)
        if params["augment"]["stride"] > 1:
            log.info("augment.stride is %d, to keep the job short.", params["augment"]["stride"])
    if task.reports_success:
        for each in _simulating(params):
            each.setdefault("curve_episodes", CURVE_EPISODES)
        # Such tasks pay late, so only a discount that spans an episode reaches its first rows.
        spanning = min(MOST_GAMMA, round(1 - audit["episodes"] / rows, 3))
        if augments and spanning > params["score"]["gamma"]:
            params["score"]["gamma"] = spanning


def fit_variants(params: Any, task: Task, recipe: str) -> None:
    """A recipe's variants and hooks may name the parts of its own robot. Give another task some
    that suit any MuJoCo model, and refuse one that has no such model."""
    if task.model is None:
        raise DemograftError(
            f"recipe: {recipe} varies a MuJoCo model, and {task.spec.env} has none. Choose another "
            "--env or recipe."
        )
    try:
        task.require_variants(Varied.parse({"variants": params["variants"]}).dynamics)
    except DemograftError:
        log.info("%s lacks the recipe's joints, so the variants change its mass.", task.spec.env)
        for name, masses in zip(params["variants"], MASSES):
            params["variants"][name] = [{"mass": masses}]
    for name in list(params["evaluate"].get("hooks", ())):
        try:
            SHIPPED[name](task)
        except DemograftError:
            log.info("The hook %s does not suit %s, and is left out.", name, task.spec.env)
            params["evaluate"]["hooks"].remove(name)


def _simulating(params: Any) -> list[Any]:
    """The experiments whose `steps` are taken in the simulator."""
    return [e for e in params["experiments"].values() if "steps" in e and e["algorithm"] != "bc"]


def spread_stride(least: int, rows: int, lengths: Collection[int]) -> int:
    """A stride from `least` up whose rows fall all along episodes of these `lengths`.

    A stride that equals the episodes' length picks only their first rows, and one that shares a
    large factor with it does little better.
    """

    def unevenness(stride: int) -> float:
        """The widest gap between picked steps, as a multiple of the gap that is good enough."""
        picked, worst = np.arange(0, rows, stride), 1.0
        for length in lengths:
            steps = np.unique(picked % length)
            gap = np.diff(steps, append=steps[0] + length).max()
            worst = max(worst, gap / max(1, length * max(0.1, 2 / len(picked))))
        return worst

    return min(range(least, least + max(3, min(least // 2, 500))), key=unevenness)


def steps_per_second(task: Task) -> float:
    """Estimate the task's speed on one core from its model's size. It is not timed, so that every
    machine makes the same project."""
    freedoms = task.model.nv if task.model else 0
    return float(f"{1 / (STEP_SECONDS + SECONDS_PER_FREEDOM * freedoms):.1e}")


def fit_to_speed(params: Any, rows: int, step_limit: int, speed: float) -> None:
    """Shrink a study that would simulate for longer than `STUDY_SECONDS` at this `speed`.

    Seeds go before training steps do, since one run that learns says more than three that do not.
    """
    budget = STUDY_SECONDS * speed
    sections = {name: params[name] for name in SHARES if params["stages"]["augment"]}
    runs = _simulating(params)

    def rollout_steps(section: Any) -> int:
        horizon = step_limit if section["horizon"] == "episode" else section["horizon"]
        return math.ceil(rows / section["stride"]) * section["rollouts"] * min(horizon, step_limit)

    def left_for_training() -> float:
        return budget - sum(map(rollout_steps, sections.values()))

    seed_steps = sum(each["steps"] for each in runs)
    if len(params["seeds"]) * seed_steps <= left_for_training():
        return
    for name, section in sections.items():
        allowed = SHARES[name] * budget
        fitting = int(section["rollouts"] * allowed / rollout_steps(section))
        section["rollouts"] = min(section["rollouts"], max(FEWEST_ROLLOUTS, fitting))
        section["stride"] = math.ceil(section["stride"] * max(1, rollout_steps(section) / allowed))
    if runs:
        share = max(0, left_for_training()) / seed_steps
        del params["seeds"][max(1, int(share)) :]
        for each in runs:
            fitting = max(FEWEST_STEPS, int(float(f"{share * each['steps']:.1e}")))
            each["steps"] = min(each["steps"], fitting)
    log.info(
        "A task of this size makes about %s steps a second, so the study is sized for about %d "
        "minutes of one core's simulation: seeds %s, and up to %s steps a run. Raise these in "
        "params.yaml for firmer results.",
        f"{speed:,.0f}", STUDY_SECONDS // 60, list(params["seeds"]),
        f"{max((each['steps'] for each in runs), default=0):,}",
    )  # fmt: skip
