"""Reading the results of a project's finished stages."""

import json
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError, reading
from demograft.base.params_file import read_params
from demograft.base.spec import require_version
from demograft.reporting.demonstrations import Demonstrations
from demograft.reporting.results import Experiment, Results, TeacherResult
from demograft.rollouts.success import RATES
from demograft.trajectories.reader import Table, list_parts

RUN_FORMAT_VERSION = 1
TEACHER = "_teacher"  # the folder of its evaluation, a name that no experiment can have


def gather(project: Path) -> Results:
    """The runs come from params.yaml, since a removed seed leaves its folder behind."""
    params, data = read_params(project), project / "data"
    with reading(project / "params.yaml", "a project's settings"):
        names, seeds, stages = [*params["experiments"]], [*params["seeds"]], params["stages"]
        has_demos = stages["load"] or stages["record"]
    trainings = {
        name: [read_result(data / f"policies/{name}-{seed}/training.json") for seed in seeds]
        for name in names
    }
    folders = {name: {n: data / f"evaluations/{name}-{n}" for n in seeds} for name in names}
    taught = None
    if stages["augment"]:
        trainings[TEACHER], taught = _teacher(data, params)
        tested = data / "evaluations" / TEACHER
        folders[TEACHER] = {0: tested} if tested.is_dir() else {}
    evaluations = {
        name: [read_result(each / "_metrics.json") for each in own.values()]
        for name, own in folders.items()
    }
    # Some tasks speak of success only once it happens. So where any seed of any experiment has a
    # rate, a seed without it never succeeded.
    rates = [key for key in RATES if any(key in each for each in chain(*evaluations.values()))]

    def experiment(name: str) -> Experiment:
        own = evaluations[name]
        returns = np.array([each.get("mean_return", np.nan) for each in own])
        success = {key: np.array([each.get(key, 0.0) for each in own]) for key in rates}
        tables = {seed: each for seed, each in folders[name].items() if list_parts(each)}
        return Experiment(name, trainings[name], returns, taught, own, success, tables)

    experiments = [*map(experiment, names)]
    teacher = replace(experiment(TEACHER), name="teacher") if taught else None
    demos = Demonstrations(data / "prepared", params.get("select", [])) if has_demos else None
    levels = demos.levels() if demos else []
    # Where the task's reward is 0 throughout, any imitation errors are shown in its place.
    silent = all(each.imitation_errors and not each.returns.any() for each in experiments)
    if silent and not rates and not any(each.value for each in levels):
        experiments = [replace(each, returns=each.returns * np.nan) for each in experiments]
    env = experiments[0].trainings[0]["env"] or "Demonstrations with no environment"
    return Results(env, experiments, levels, demos, teacher)


def _teacher(data: Path, params: dict[str, Any]) -> tuple[list[dict[str, Any]], TeacherResult]:
    rows = Table(data / "prepared/augmentations").rows
    if (params.get("teacher") or {}).get("source") == "file":
        return [{"given": [], "simulator_steps": 0, "curve": []}], TeacherResult(
            "imported teacher", 0, rows
        )
    training = read_result(data / "prepared/teacher/training.json")
    steps = training["simulator_steps"]
    return [training], TeacherResult("trained teacher" if steps else "cloned teacher", steps, rows)


def read_result(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise DemograftError(f"{path}: is missing. Run `dvc repro` first.")
    with reading(path, "JSON"):
        content = dict(json.loads(path.read_bytes()))
        require_version(content["format_version"], RUN_FORMAT_VERSION, path)
        return content
