"""What branching from the demonstrations' states added to a run."""

from dataclasses import dataclass

import numpy as np

from demograft.reporting.results import Experiment, Results
from demograft.rollouts.success import AT_ANY_STEP

# A control may differ from its experiment in these. A run measures the last for itself.
BRANCHING_KEYS = {
    "reset_share", "own_share", "branch_steps", "reset_steps", "exact_starts", "curriculum",
    "curve_points", "curve_episodes", "checkpoints", "look_ahead",
}  # fmt: skip


@dataclass(frozen=True)
class Comparison:
    """An experiment that branches, and its control: the same learner from ordinary resets alone."""

    branched: Experiment
    control: Experiment | None

    @property
    def by_success(self) -> bool:
        return AT_ANY_STEP in self.branched.success

    def results(self, experiment: Experiment) -> np.ndarray:
        """Each seed's success rate, or its return where the task defines no success."""
        return experiment.finals[AT_ANY_STEP if self.by_success else "return"]

    @property
    def difference(self) -> float:
        assert self.control is not None
        return float(self.results(self.branched).mean() - self.results(self.control).mean())

    @property
    def is_clear(self) -> bool:
        """Whether every seed of one is above every seed of the other."""
        assert self.control is not None
        first, second = self.results(self.branched), self.results(self.control)
        return bool(first.min() > second.max() or first.max() < second.min())


def comparisons(results: Results) -> list[Comparison]:
    grafts = [each for each in results.experiments if each.trainings[0].get("algorithm") == "graft"]
    controls = [each for each in grafts if not _branches(each)]
    return [
        Comparison(each, next((c for c in controls if _rest(c) == _rest(each)), None))
        for each in filter(_branches, grafts)
    ]


def _branches(experiment: Experiment) -> bool:
    training = experiment.trainings[0]
    states = training.get("demonstration_starts", {}).get("states")
    return bool(states) and training["settings"]["reset_share"] != 1


def _rest(experiment: Experiment) -> dict[str, object]:
    return {k: v for k, v in experiment.trainings[0]["settings"].items() if k not in BRANCHING_KEYS}
