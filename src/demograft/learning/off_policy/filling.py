"""Demonstrations and augmentations as the first contents of the replay."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from demograft.learning.off_policy.rewards import TrainingReward
from demograft.learning.off_policy.settings import OffPolicySettings
from demograft.learning.replay import Transitions, read_transitions
from demograft.learning.run import Run
from demograft.learning.weights import rollout_weights, row_weights
from demograft.policies.policy import Policy
from demograft.trajectories.reader import Table


class Filled(NamedTuple):
    """A table's transitions, as a policy would have stored them."""

    transitions: Transitions
    ages: np.ndarray  # how many steps of its episode come directly before each
    weights: np.ndarray


def stored_episodes(
    run: Run, settings: OffPolicySettings, policy: Policy, reward: TrainingReward | None
) -> Iterator[Filled]:
    """The demonstrations, and then the augmentations. With no `reward`, every reward is 0."""
    room, weights = min(settings.fill_steps, settings.buffer_size), None
    if run.demos and room:
        weights = row_weights(run, settings)
        copies = 1 if settings.distinct else run.demos.read(["count"])["count"]
        share = -(-room // 2) if run.augmentations else room
        rows = _choose(run, run.demos, weights / copies, copies, share)
        room -= len(rows)
        yield read_episodes(run.demos, rows, weights / copies, policy, reward)
    if run.augmentations and room:
        run.given.add("teacher")
        episode = run.augmentations.read(["episode_id"])["episode_id"]
        branched = np.ones(len(episode))
        if weights is not None:
            branched = rollout_weights(run, weights).ravel()[episode]
        rows = _choose(run, run.augmentations, branched, 1, room)
        yield read_episodes(run.augmentations, rows, branched, policy, reward)


def _choose(
    run: Run, table: Table, weights: np.ndarray, copies: np.ndarray | int, room: int
) -> np.ndarray:
    """Up to `room` rows, in order: episodes drawn by their mean weight, without replacement."""
    episode = np.cumsum(table.read(["step"])["step"] == 0) - 1
    weight = np.bincount(episode, weights) / np.bincount(episode)
    with np.errstate(divide="ignore"):
        waited = run.rng.exponential(size=len(weight)) / weight
    order = np.argsort(waited[episode], kind="stable")
    wanted = (np.broadcast_to(copies, len(order)) * (weight > 0)[episode])[order]
    taken = np.diff(np.cumsum(wanted, dtype=np.int64).clip(max=room), prepend=0)
    return np.sort(np.repeat(order, taken))


def read_episodes(
    table: Table,
    rows: np.ndarray,
    weights: np.ndarray,
    policy: Policy,
    reward: TrainingReward | None = None,
) -> Filled:
    """These `rows`, less any that are not known. `weights` are of all the table's."""
    parts, first = [], 0
    for batch in read_transitions(table, reward is not None):
        chosen = rows[slice(*np.searchsorted(rows, [first, first + len(batch.reward)]))]
        parts.append(batch.take(chosen - first))
        first += len(batch.reward)
    stored = Transitions(*map(np.concatenate, zip(*parts)))
    if impedance := policy.architecture.impedance:
        stored = stored._replace(action=impedance.output_for(stored.action, stored.observation))
    stored, rows = stored.take(stored.known()), rows[stored.known()]
    begins = (np.diff(rows, prepend=-2) != 1) | (table.read(["step"])["step"][rows] == 0)
    if reward:
        stored = stored._replace(reward=reward.immediate(stored.reward))
        if reward.terms:
            _add_gait(stored, begins, reward)
    places = np.arange(len(rows))
    ages = places - np.maximum.accumulate(places * begins)
    back = np.arange(policy.architecture.encoder.seq_len)[::-1]
    windows = stored.observation[places[:, None] - np.minimum(back, ages[:, None])]
    following = np.concatenate([windows[:, 1:], stored.next_observation[:, None]], axis=1)
    windows, following = (each.reshape(-1, policy.window_size) for each in (windows, following))
    return Filled(
        stored._replace(observation=windows, next_observation=following), ages, weights[rows]
    )


def _add_gait(stored: Transitions, begins: np.ndarray, reward: TrainingReward) -> None:
    """In place. Where a term ends an episode, its further rows are a new one."""
    starts = np.flatnonzero(begins)
    for start, stop in zip(starts, [*starts[1:], len(begins)]):
        while start < stop:
            terms = reward.afterwards(stored.next_observation[start:stop])
            stored.reward[start : start + len(terms)] += terms
            start += len(terms)
            if start < stop:
                stored.terminated[start - 1] = begins[start] = True
