"""The scoring methods, by name, with what each is given."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.curation.neighbours import fill_in
from demograft.curation.quality import assess
from demograft.curation.returns import SMALLEST_GAP, path_values, split_by_stage
from demograft.curation.settings import ScoreSettings
from demograft.curation.spans import Spans
from demograft.rollouts.success import stored_success
from demograft.trajectories.reader import Table
from demograft.trajectories.sidecars import read_labels, read_starts


class NothingKnown(Exception):
    """A method has nothing to tell the rows apart by. The message is the reason."""


class Method(NamedTuple):
    score: Callable[[Table, Table | None, ScoreSettings], np.ndarray]
    given: tuple[str, ...]  # with "teacher", it reads the augmentations


def _from_rollouts(demos: Table, rollouts: Table | None, options: ScoreSettings) -> np.ndarray:
    assert rollouts is not None
    returns = _mean_returns(demos, rollouts)
    return _from_returns([demos, rollouts], returns, options.gamma, SMALLEST_GAP)


def _from_rewards(demos: Table, _: Table | None, options: ScoreSettings) -> np.ndarray:
    rewards = demos.read(["reward"])["reward"].astype(np.float64)
    if np.isnan(rewards).all():
        raise DemograftError(f"{demos.path}: has no rewards to score by. Use --method agreement.")
    return _from_returns([demos], fill_in(demos, rewards), options.gamma, 0.0)


def _from_returns(
    tables: list[Table], returns: np.ndarray, gamma: float, smallest_gap: float
) -> np.ndarray:
    """`tables` are the demonstrations, and then any rollouts that the `returns` are from."""
    spans = Spans(tables[0])
    values = path_values(spans, returns, gamma)
    success = np.concatenate([stored_success(each)["success_any_step"] for each in tables])
    fails = bool(np.fmax.reduce(success) == 0)  # and not if the task never says, which is NaN
    # Even a constant reward tells rows apart if some of them lead to a termination.
    if np.allclose(returns, returns[0], 1e-6, 0) and np.allclose(values, values[0], 1e-3, 0):
        raise NothingKnown("nothing succeeds, so " * fails + "the reward never varies")
    if fails:
        log.warning(
            "Nothing succeeds, so the scores know nothing of success. They go by the reward alone."
        )
    return split_by_stage(spans, values, returns, gamma, smallest_gap)


def _from_labels(demos: Table, _: Table | None, options: ScoreSettings) -> np.ndarray:
    return fill_in(demos, read_labels(demos))


def _from_classifier(demos: Table, rollouts: Table | None, options: ScoreSettings) -> np.ndarray:
    from demograft.learning.classifier import classify  # the other methods start without torch

    hints = None
    if rollouts is not None:
        returns = _mean_returns(demos, rollouts)
        hints = np.stack([returns, path_values(Spans(demos), returns, options.gamma)], axis=1)
    return classify(demos, np.random.default_rng(options.seed), hints)


def _from_agreement(demos: Table, _: Table | None, options: ScoreSettings) -> np.ndarray:
    found = assess(demos)
    if (found.duplicate_of < 0).sum() < 2:
        raise NothingKnown("there is no other episode to compare with")
    return found.confidence


def _mean_returns(demos: Table, rollouts: Table) -> np.ndarray:
    starts, returns = read_starts(rollouts, demos), np.full(demos.rows, np.nan)
    if not len(starts["row"]):
        raise DemograftError(
            f"{rollouts.path}: has only scenes, and scores need branches from the demonstrations. "
            "Augment with --rollouts above 0, or use another --method, such as agreement."
        )
    returns[starts["row"]] = starts["mean_return"]
    return fill_in(demos, returns)


METHODS = {
    "rollouts": Method(_from_rollouts, ("task reward", "teacher")),
    "rewards": Method(_from_rewards, ("task reward",)),
    "labels": Method(_from_labels, ("labels",)),
    "classifier": Method(_from_classifier, ("labels",)),
    "classifier_rollouts": Method(_from_classifier, ("labels", "task reward", "teacher")),
    "agreement": Method(_from_agreement, ()),
}
