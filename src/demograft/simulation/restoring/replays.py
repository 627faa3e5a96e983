"""Playing episodes again, from their starts and from their rows' snapshots."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from demograft.simulation.gym.copies import stacked
from demograft.simulation.gym.instance import Instance
from demograft.simulation.restoring.outcomes import (
    TERMINATED,
    differs,
    loosely,
    outcome_of,
    strictly,
)
from demograft.simulation.steps import Route, row_of
from demograft.trajectories.schema import Rows

OTHER_SEEDS = 3_000_000_000  # from here on, since no demonstration is likely to have one of these
DISTURBANCES = 4  # in an episode
QUICK_ROWS = 16  # between resets


class Episode(NamedTuple):
    seed: int | None  # of its reset, if that is known
    actions: np.ndarray
    states: Rows  # the snapshot before each action
    outcomes: np.ndarray
    random: Sequence[Any] = ()  # the generators' states before each action, if they are known

    @property
    def routes(self) -> list[Route]:
        """The ways in which it may have begun. A seed need not give all of a start."""
        by_state = Route(self.seed or 0, row_of(self.states, 0), self.actions)
        return [by_state] if self.seed is None else [Route(self.seed, {}, self.actions), by_state]


def restored(
    copies: Sequence[Instance], episode: Episode, noise: int | None = None, quickly: bool = False
) -> np.ndarray:
    """The outcome of each row's action from its snapshot, with the random draws of `noise` if the
    episode's own are unknown.

    The rows come in no order, and the copies take turns. So no state that a snapshot lacks can be
    left over from the row before, and copies that share some state disturb each other. To go
    `quickly` is to leave out most resets, which may make sound snapshots fail.
    """
    found = np.full(episode.outcomes.shape, np.nan)
    order = np.random.default_rng(0).permutation(len(found)).tolist()
    resets = True
    for first in range(0, len(order), len(copies)):
        turn = list(zip(copies, order[first : first + len(copies)]))
        with suppress(Exception):  # a state with a part missing may be one that cannot occur
            for copy, row in turn:
                if resets or first % QUICK_ROWS == 0:
                    copy.branch(row_of(episode.states, row), OTHER_SEEDS + row)
                else:
                    copy.restore(row_of(episode.states, row))
                if episode.random:
                    copy.set_random_states(episode.random[row])
                elif noise is not None:
                    copy.reseed(noise * len(order) + row)
            for copy, row in turn:
                found[row] = outcome_of(copy.step(episode.actions[row]))
        resets = not quickly or any(found[row, TERMINATED] != 0 for _, row in turn)
    return found


def misses(copies: Sequence[Instance], episode: Episode, quickly: bool = False) -> np.ndarray:
    """Which rows of an episode of this very simulator their snapshots do not repeat."""
    due = episode.outcomes
    return np.asarray(
        differs(restored(copies, episode, None, quickly), due, strictly(due)).any(axis=1)
    )


def steps(
    copy: Instance, route: Route, outcomes: np.ndarray, states: Rows | None = None
) -> Iterator[int]:
    """Take the actions of `route`, and fill in their `outcomes`. Yields each row before its step.

    The replay is put back on any `states` wherever it has left them.
    """
    copy.follow(route)
    for row, action in enumerate(route.actions):
        if states:
            state, now = row_of(states, row), copy.save()
            if any((np.abs(now[k][: len(v)] - v) > 0).any() for k, v in state.items()):
                copy.restore(state)
        yield row
        outcomes[row] = outcome_of(step := copy.step(action))
        if step.terminated or step.diverged:
            if not states:
                return
            copy.reset(route.seed)  # since it may refuse to go on


def replayed(
    copy: Instance, route: Route, states: Rows | None = None, other: Instance | None = None
) -> Episode:
    """The episode of `route`, as `steps` plays it. Rows after its end have no outcomes. Any `other`
    copy is reset and stepped now and then."""
    size, saved, random = len(route.actions), [], []
    outcomes = np.full((size, copy.observation_size + 3), np.nan)
    with suppress(Exception):  # from a wrong start, the actions may lead where it cannot go on
        for row in steps(copy, route, outcomes, states):
            if other and row % -(-size // DISTURBANCES) == 0:
                other.reset(OTHER_SEEDS + row)
                other.step(route.actions[-1])
            saved.append(copy.save())
            random.append(copy.random_states())
    unknown = {name: np.nan * values for name, values in copy.save().items()}
    rest = size - len(saved)
    random += [copy.random_states()] * (rest + 1)  # with one for the end
    return Episode(route.seed, route.actions, stacked(saved + [unknown] * rest), outcomes, random)


def find_route(copies: Sequence[Instance], episode: Episode) -> tuple[Route | None, Episode]:
    """The route whose replay gives the episode's outcomes, if there is one, and the last replay
    that was tried. Another copy is at work meanwhile, as there will be in any job."""
    for route in episode.routes:
        played = replayed(copies[0], route, other=copies[1])
        if not differs(played.outcomes, episode.outcomes, loosely(episode.outcomes)).any():
            return route, played
    return None, played
