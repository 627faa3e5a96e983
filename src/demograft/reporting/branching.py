"""What branching from the demonstrations' states added to a run, and how its frontier moved."""

from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, PercentFormatter

from demograft.figures.style import WIDTH, colour, png, styled
from demograft.reporting.results import Experiment, Results
from demograft.rollouts.success import AT_ANY_STEP

# A control may differ from its experiment in these. A run measures the last for itself.
BRANCHING_KEYS = {
    "reset_share", "own_share", "branch_steps", "reset_steps", "exact_starts", "curriculum",
    "augmentation_uses", "curve_points", "curve_episodes", "checkpoints", "look_ahead",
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
        return experiment.success[AT_ANY_STEP] if self.by_success else experiment.returns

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


def has_frontier(experiment: Experiment) -> bool:
    return bool(experiment.trainings[0].get("frontier"))


@styled
def frontiers(results: Results) -> bytes:
    figure = Figure((WIDTH, 3.4))
    figure.suptitle(f"The curriculum on {results.env}", x=0.01, ha="left", fontsize=10)
    starts, resets = figure.subplots(1, 2)
    for place, each in enumerate(results.experiments):
        for seed, training in enumerate(each.trainings if has_frontier(each) else ()):
            points, shade = training["frontier"], colour(place)
            steps = points["simulator_steps"]
            least, mean, most = (1 - np.array(points[k]) for k in ("least", "mean", "greatest"))
            starts.plot(steps, mean, color=shade, lw=1.1, label=None if seed else each.name)
            starts.fill_between(steps, most, least, color=shade, alpha=0.1, lw=0)
            resets.plot(steps, points["reset_share"], color=shade, lw=1.1)
    starts.set_title("frontier: where the branches start", fontsize=9)
    starts.set_yticks([1, 0, -1], ["success", "first state", "reset"])
    starts.set_ylim(-1.06, 1.06)
    resets.set_ylim(-0.03, 1.03)
    resets.yaxis.set_major_formatter(PercentFormatter(1))
    resets.set_title("share of the episodes from resets", fontsize=9)
    for axes in (starts, resets):
        axes.set_xlabel("simulator steps of training")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside lower center", ncols=3)
    return png(figure)
