"""Telling rewards for subtasks, which are stages on the way to success, from coins and shaping."""

import numpy as np

MOST_PAID = 0.25  # of the steps, since a subtask takes a while
MOST_STAGES = 12
MOST_SHAPING = 0.25  # of an episode's payments, by which its other rewards may vary in all


def successes_so_far(succeeds: np.ndarray, step: np.ndarray) -> np.ndarray:
    """Count each episode's successful steps up to and including each row."""
    total = np.cumsum(succeeds)
    return total - (total - succeeds)[np.arange(len(step)) - step]


def count_stages(reward: np.ndarray, step: np.ndarray, succeeds: np.ndarray) -> int:
    """How many payments lead to a success, which itself counts as one, or 0 if they are no stages.

    A payment is a reward above 0. Stages are few, and pay every episode that succeeds the same sum,
    which no other episode reaches. Coins are gathered in any number.
    """
    kept = successes_so_far(succeeds, step) == succeeds
    reward, step, succeeds = reward[kept].astype(np.float64), step[kept], succeeds[kept]
    paid, firsts = reward > 0, np.flatnonzero(step == 0)
    if not (paid & ~succeeds).any() or not succeeds.any() or paid.mean() > MOST_PAID:
        return 0
    if (paid & np.roll(paid, 1) & (step > 0)).sum() > paid.sum() / 4:  # a goal that is held
        return 0
    unpaid = np.nan_to_num(reward[~paid])
    strayed = abs(unpaid - np.median(unpaid)).sum() / len(firsts)
    columns = np.column_stack([np.where(paid, reward, 0), paid | succeeds, succeeds])
    earned, counts, wins = np.add.reduceat(columns, firsts).T
    is_full = earned > earned.max() - reward[paid].min() / 2
    # An episode may have done every subtask, and still lack a last step that is not paid.
    is_alike = is_full[wins > 0].all() and (counts[is_full & (wins == 0)] < counts.max()).all()
    is_staged = is_alike and 1 < counts.max() <= MOST_STAGES
    return int(counts.max()) if is_staged and strayed <= MOST_SHAPING * earned.max() else 0


def finished_stages(
    reward: np.ndarray, step: np.ndarray, terminated: np.ndarray
) -> np.ndarray | None:
    """The steps that succeed, if the task pays for stages and terminates with the last of them."""
    finishes = terminated & (reward > 0)
    return finishes if count_stages(reward, step, finishes) else None
