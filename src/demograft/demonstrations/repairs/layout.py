"""Repairs of the order of the rows."""

from dataclasses import replace

import numpy as np

from demograft.demonstrations.continuity import CLEARLY, linear_predictor, median, unrelated
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.repairs import Repair
from demograft.simulation.restoring.outcomes import distance

MOST_INTERLEAVED = 64  # environments that are looked for in a flat file


def sort_own_rows(file: Inspection) -> Inspection:
    """A user may have sorted or shuffled one of our tables. Its ids and steps give the order."""
    recording, labels = file.recording, file.recording.labels
    if not (recording.source.is_own and {"episode", "step"} <= labels.keys()):
        return file
    if labels["episode"].dtype.kind not in "iuf":
        return file
    order = np.lexsort((labels["step"], labels["episode"]))
    repeats = (np.diff(labels["episode"][order]) == 0) & (np.diff(labels["step"][order]) == 0)
    if (np.diff(order) == 1).all() or repeats.any():  # joined tables are left as they are
        return file
    text = "The rows are sorted by episode_id and step."
    repair = Repair("sort_own_rows", recording.rows, text, "note")
    return file.repaired(recording.reordered(order, recording.boundary), repair)


def separate_environments(file: Inspection) -> Inspection:
    """A vector environment logs one step of every environment in turn. Put each one's rows
    together, if row i + n then follows from row i better than row i + 1 does."""
    recording, inner = file.recording, file.recording.source.inner_axis
    if (count := _interleaved_environments(file)) > 1:
        lanes = np.arange(recording.rows) % count
        order, boundary = np.argsort(lanes, kind="stable"), np.diff(np.sort(lanes), append=-1) != 0
        text = f"The rows of {count} environments take turns. Each environment's are put together."
        level = "note" if inner else "warning"
        repair = Repair("separate_environments", recording.rows, text, level)
        return file.repaired(recording.reordered(order, boundary), repair)
    if inner:
        boundary = np.arange(recording.rows) % inner == inner - 1
        return file.repaired(replace(recording, boundary=boundary))
    return file


def _interleaved_environments(file: Inspection) -> int:
    recording, inner = file.recording, file.recording.source.inner_axis
    episode = recording.labels.get("episode")
    by_episode = episode is not None and 2 * (episode[1:] == episode[:-1]).sum() >= len(episode)
    if not inner and (recording.ends.all() or by_episode or recording.source.is_own):
        return 1
    rows = file.sample(8)
    observation = recording.fetch("observation", rows)
    varied = np.ptp(observation, axis=1) > 0 if observation.shape[1] > 1 else observation[:, 0] != 0
    if recording.rows < 4 or varied.sum() < 2:
        return 1
    rows, observation = rows[varied], observation[varied]  # padding follows from anything
    std = np.nan_to_num(observation.std(axis=0))
    predictions = [recording.stored_next(rows), file.simulate(rows).observation, observation]
    sure = np.isfinite(predictions[0]).any() or file.simulates

    def pairs(lag: int) -> tuple[np.ndarray, np.ndarray]:
        """Which rows have another row `lag` further on that is not the same, and that row."""
        target = recording.fetch("observation", (rows + lag).clip(max=recording.rows - 1))
        valid = (rows + lag < recording.rows) & (target != observation).any(axis=1)
        valid &= np.isfinite(target).all(axis=1) & target.any(axis=1)
        if inner and lag == 1:
            valid &= (rows + 1) % inner != 0
        return valid, target

    def error(lag: int, fit: bool = True) -> float:
        valid, target = pairs(lag)
        found = [median(distance(each, target, std)[valid]) for each in predictions]
        if fit and not sure and valid.sum() >= 2 * FEWEST_ROWS:
            chosen, due = rows[valid], target[valid]
            predict = linear_predictor(recording, chosen[::2], due[::2])
            found.append(median(distance(predict(chosen[1::2]), due[1::2], std)))
        return min(found)

    if inner:
        return inner if error(inner) < CLEARLY * error(1) else 1
    if pairs(1)[0].mean() < 0.5 or (plain := error(1)) < 0.05 or len(rows) < 4 * FEWEST_ROWS:
        return 1
    lags = range(2, min(MOST_INTERLEAVED, recording.rows // FEWEST_ROWS) + 1)
    best = min(lags, key=lambda lag: error(lag, fit=False), default=1)
    baseline = median(distance(observation, unrelated(observation), std))
    return best if error(best) < 0.2 * min(plain, baseline) else 1
