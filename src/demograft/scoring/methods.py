"""The scoring methods, by name, with what each is given."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.scoring.neighbours import fill_in
from demograft.scoring.returns import confidence_from_returns, path_values, split
from demograft.scoring.settings import ScoreSettings
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_labels, read_starts


class Method(NamedTuple):
    score: Callable[[Table, Table | None, ScoreSettings], np.ndarray]
    given: tuple[str, ...]  # with "teacher", it reads the augmentations


def _from_rollouts(demos: Table, rollouts: Table | None, options: ScoreSettings) -> np.ndarray:
    assert rollouts is not None
    return confidence_from_returns(demos, _mean_returns(demos, rollouts), options.gamma)


def _from_rewards(demos: Table, _: Table | None, options: ScoreSettings) -> np.ndarray:
    rewards = demos.read(["reward"])["reward"].astype(np.float64)
    if np.isnan(rewards).all():
        raise DemograftError(f"{demos.path}: has no rewards to score by. Use its labels instead.")
    return split(path_values(demos, fill_in(demos, rewards), options.gamma))


def _from_labels(demos: Table, _: Table | None, options: ScoreSettings) -> np.ndarray:
    return fill_in(demos, read_labels(demos))


def _from_classifier(demos: Table, rollouts: Table | None, options: ScoreSettings) -> np.ndarray:
    from demograft.learning.classifier import classify  # the other methods start without torch

    hints = None
    if rollouts is not None:
        returns = _mean_returns(demos, rollouts)
        hints = np.stack([returns, path_values(demos, returns, options.gamma)], axis=1)
    return classify(demos, np.random.default_rng(options.seed), hints)


def _mean_returns(demos: Table, rollouts: Table) -> np.ndarray:
    starts, returns = read_starts(rollouts, demos), np.full(demos.rows, np.nan)
    returns[starts["row"]] = starts["mean_return"]
    return fill_in(demos, returns)


METHODS = {
    "rollouts": Method(_from_rollouts, ("task reward", "teacher")),
    "rewards": Method(_from_rewards, ("task reward",)),
    "labels": Method(_from_labels, ("labels",)),
    "classifier": Method(_from_classifier, ("labels",)),
    "classifier_rollouts": Method(_from_classifier, ("labels", "task reward", "teacher")),
}
