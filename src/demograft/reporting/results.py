"""A project's finished stages, gathered for the report."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from scipy import stats

from demograft.base.errors import DemograftError, reading
from demograft.base.params_file import read_params
from demograft.base.spec import require_version
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows
from demograft.trajectories.sidecars import AUDIT, STARTS, read_scores, read_sidecar

RUN_FORMAT_VERSION = 1


@dataclass(frozen=True)
class Experiment:
    name: str
    trainings: list[dict[str, Any]]  # each seed's training.json
    returns: np.ndarray  # each seed's mean return over the evaluation episodes
    episodes: int

    @property
    def iqm(self) -> float:
        """The mean over seeds, less the best and worst quarter (rounded down)."""
        return float(stats.trim_mean(self.returns, 0.25))

    def metrics(self) -> dict[str, Any]:
        first = self.trainings[0]
        return {
            "iqm_return": round(self.iqm, 2),
            "min_return": round(float(self.returns.min()), 2),
            "max_return": round(float(self.returns.max()), 2),
            "seeds": len(self.returns),
            "training_steps": first["simulator_steps"],
            "augmentation_steps": first["augmentation_steps"],
        }

    def given(self) -> list[str]:
        first = self.trainings[0]
        names = {"demos": "demonstrations", "scores": "scores"}
        inputs = [label for name, label in names.items() if name in first["inputs"]]
        return inputs + ["task reward"] * first["uses_reward"]

    def curves(self) -> tuple[np.ndarray, np.ndarray]:
        """Simulator steps (points,) and returns (seeds, points). Empty if it never simulated."""
        curves: list[Any] = [
            each["curve"] if each["simulator_steps"] else [] for each in self.trainings
        ]
        steps = np.array([point["simulator_steps"] for point in curves[0]])
        return steps, np.array([[point["return"] for point in curve] for curve in curves])


@dataclass(frozen=True)
class Branches:
    """Returns by start state, from `augment`."""

    starts: Rows
    settings: dict[str, Any]


@dataclass(frozen=True)
class Results:
    env: str
    experiments: list[Experiment]
    demos: Table | None = None
    audit: dict[str, Any] | None = None
    confidence: np.ndarray | None = None
    rollouts: Branches | None = None
    profile: Branches | None = None


def gather(project: Path) -> Results:
    """The runs come from params.yaml, since a removed seed leaves its folder behind."""
    params, data = read_params(project), project / "data"
    with reading(project / "params.yaml", "a project's settings"):
        runs = {
            name: [f"{name}-{seed}" for seed in params["seeds"]] for name in params["experiments"]
        }
        stages = {name: bool(params["stages"][name]) for name in ("load", "record", "augment")}
    experiments = [_experiment(data, name, each) for name, each in runs.items()]
    found: dict[str, Any] = {}
    prepared = data / "prepared"
    if stages["load"] or stages["record"]:
        found["demos"] = Table(prepared / "demos", "demonstrations")
    if stages["load"]:
        found["audit"] = _json(prepared / "demos" / AUDIT)
    if stages["augment"]:
        found["confidence"] = read_scores(prepared / "scores/scores.parquet", found["demos"])
        for name, folder in (("rollouts", "augmentations"), ("profile", "profile")):
            settings = Table(prepared / folder, "rollouts").metadata.settings
            found[name] = Branches(read_sidecar(prepared / folder / STARTS, "starts"), settings)
    return Results(experiments[0].trainings[0]["env"], experiments, **found)


def _experiment(data: Path, name: str, runs: list[str]) -> Experiment:
    trainings = [_json(data / "policies" / run / "training.json") for run in runs]
    metrics = [_json(data / "evaluations" / run / "_metrics.json") for run in runs]
    returns = np.array([each["mean_return"] for each in metrics])
    return Experiment(name, trainings, returns, metrics[0]["episodes"])


def _json(path: Path) -> dict[str, Any]:
    if not path.exists():
        raise DemograftError(f"{path}: is missing. Run `dvc repro` first.")
    with reading(path, "JSON"):
        content = dict(json.loads(path.read_bytes()))
        require_version(content["format_version"], RUN_FORMAT_VERSION, path)
        return content
