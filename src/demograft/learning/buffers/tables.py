"""Reading demonstrations and augmentations as transitions, to fill a replay buffer with."""

from collections.abc import Iterator
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.buffers.replay import Transitions
from demograft.learning.inputs import WeightSettings
from demograft.learning.rewards.reward import RewardSum, task_reward
from demograft.learning.run import Run
from demograft.policies.policy import Policy
from demograft.trajectories.following import read_transitions
from demograft.trajectories.reader import Table


class Filling(NamedTuple):
    """The steps of a table that a replay buffer begins with."""

    table: Table
    rows: Transitions
    ages: np.ndarray
    weights: np.ndarray
    is_selection: bool  # whether the weights have already chosen among the table's episodes


def read_fillings(
    run: Run, settings: WeightSettings, room: int, policy: Policy, reward: RewardSum | None
) -> Iterator[Filling]:
    """Yield up to `room` steps of the demonstrations and then of the augmentations. Where both are
    given, the demonstrations get up to half of it."""
    inputs = run.inputs
    for table in filter(None, (inputs.demos, inputs.augmentations)):
        if not room:
            return
        if table is inputs.demos:
            copies = inputs.row_counts(settings)
            weights = inputs.row_weights(settings) / copies
        else:
            copies, weights = np.ones(table.rows), inputs.rollout_weights(settings)
        share = -(-room // 2) if table is inputs.demos and inputs.augmentations else room
        episode = np.cumsum(table.read(["step"])["step"] == 0) - 1
        chosen = _draw_episodes(run, episode, weights, copies, share)
        room -= len(chosen)
        rows, ages, kept = read_episodes(table, chosen, policy, reward)
        yield Filling(
            table, rows, ages, weights[kept], len(np.unique(episode[chosen])) <= episode[-1]
        )


def _draw_episodes(
    run: Run, episode: np.ndarray, weights: np.ndarray, copies: np.ndarray, room: int
) -> np.ndarray:
    """Return up to `room` rows in order, of episodes drawn by their mean weight."""
    weight = np.bincount(episode, weights) / np.bincount(episode)
    with np.errstate(divide="ignore"):  # sorting by these draws samples without replacement
        waited = run.rng.exponential(size=len(weight)) / weight
    order = np.argsort(waited[episode], kind="stable")
    wanted = (copies * (weight > 0)[episode])[order]
    taken = np.diff(np.cumsum(wanted, dtype=np.int64).clip(max=room), prepend=0)
    return np.sort(np.repeat(order, taken))


def read_episodes(
    table: Table, rows: np.ndarray | None, policy: Policy | None, reward: RewardSum | None = None
) -> tuple[Transitions, np.ndarray, np.ndarray]:
    """Read these sorted `rows`, or all, leaving out any that lack a value which the learner needs.

    They get the windows and outputs of the `policy`, and the stationary terms of the `reward`.
    Returns them with their ages (the steps of the episode directly before each) and row numbers.
    """
    rewarded = reward is not None and any(term.reward is task_reward for term in reward.terms)
    rows = np.arange(table.rows) if rows is None else rows
    stored = Transitions(*itemgetter(*Transitions._fields)(read_transitions(table, rows)))
    after, terminated = stored.next_observation, stored.terminated
    after[terminated] = np.nan_to_num(after[terminated])  # nothing is bootstrapped from these
    if not rewarded:
        stored.reward[:] = 0
    if policy and (impedance := policy.architecture.impedance):
        stored = stored._replace(action=impedance.output_for(stored.action, stored.observation))
    known = np.isfinite(stored.reward + stored.next_observation[:, 0] + stored.action.sum(axis=1))
    if not known.any():
        raise DemograftError(
            f"{table.path}: no row has {'both a reward and ' * rewarded}a next observation, which "
            "this learner needs. These demonstrations can still be cloned, with bc."
        )
    if not known.all():
        stored, rows = stored.take(known), rows[known]
    begins = (np.diff(rows, prepend=-2) != 1) | (table.read(["step"])["step"][rows] == 0)
    if reward:
        stored = reward.stationary(stored)
    if reward and reward.gait:
        terms, stops = reward.gait.of_table(stored.next_observation, begins)
        stored = stored._replace(reward=stored.reward + terms, terminated=stored.terminated | stops)
        begins[1:] |= stops[:-1]
    places = np.arange(len(rows))
    ages = places - np.maximum.accumulate(places * begins)
    if policy and (length := policy.architecture.encoder.seq_len) > 1:
        back = np.minimum(np.arange(length)[::-1], ages[:, None])
        windows = stored.observation[places[:, None] - back]
        following = np.concatenate([windows[:, 1:], stored.next_observation[:, None]], axis=1)
        windows, following = (each.reshape(len(rows), -1) for each in (windows, following))
        stored = stored._replace(observation=windows, next_observation=following)
    return stored, ages, rows
