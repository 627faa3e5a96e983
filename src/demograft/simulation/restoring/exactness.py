"""Whether episodes can be restored at every row: by snapshots, by wider ones, or by replay."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from demograft.simulation.gym.instance import Instance
from demograft.simulation.mujoco_state import DERIVED
from demograft.simulation.restoring.outcomes import difference, loosely, strictly
from demograft.simulation.restoring.replays import (
    Episode,
    find_route,
    misses,
    replayed,
    restored,
    steps,
)
from demograft.simulation.simulator import random_actions
from demograft.simulation.snapshots.layout import COLUMN, NOTHING, Held, Layout, MujocoField
from demograft.simulation.steps import Route
from demograft.simulation.task import Task
from demograft.simulation.user_code import blaming
from demograft.trajectories.schema import Rows, take

RANDOM_STEPS, RANDOM_EPISODE_STEPS = 200, 100
MOST_LESSONS = 4  # episodes that are watched for parts of the state
MOST_MOMENTS = 400  # of one such episode
LAG_ROWS = 12  # on which the lagging fields are told from the needless ones
MOST_NAMED = 5  # of the attributes that snapshots miss, in a message


class Verified(NamedTuple):
    task: Task  # with the layout that the episodes were found to need
    states: list[Rows | None]  # of each episode in that layout, or None if nothing restores it
    miss: str | None  # how snapshots fail, if they do
    fault: str | None  # why nothing restores some episodes, if that is so


class _Checked(NamedTuple):
    played: Episode
    route: Route | None
    miss: str | None  # how its snapshots fail
    astray: str | None  # how its replay from the start does


def verify(task: Task, episodes: Sequence[Episode]) -> Verified:
    """Restore every row of these episodes of the task, and of some random ones.

    Where a snapshot fails, its episode is watched for what else the state consists of. If that does
    not help, no snapshot is trusted, since a part that is missing need not show at the next step.
    """
    if task.batched:  # its methods see nothing but the state
        return Verified(task, [each.states for each in episodes], None, None)
    with blaming(task.spec.env):
        probes, is_sound = _random_play(task)
        with task.instances(2) as copies:
            tried = () if task.layout.engine else episodes
            failing = next((each for each in tried if misses(copies, each, True).any()), None)
            if is_sound and failing is None:
                return Verified(task, [each.states for each in episodes], None, None)
            if failing and is_sound and find_route(copies, failing)[0] is None:
                task = _taking_turns(task, failing)
        task, checked = _check_and_learn(task, [*episodes, *probes])
    miss = next((each.miss for each in checked if each.miss), None)
    if miss is None:
        return Verified(task, [each.played.states for each in checked[: len(episodes)]], None, None)
    miss = miss if task.layout.engine else f"after a snapshot, {miss}"
    if names := task.layout.unsaved * (not (task.has_state_methods or task.layout.engine)):
        listed = ", ".join(names[:MOST_NAMED]) + " and more" * (len(names) > MOST_NAMED)
        miss += f" (no snapshot holds {listed})"
    fault = next((each.astray for each in checked if each.astray), None)
    return Verified(
        task.with_layout(replace(task.layout, needs_replay=True)),
        [each.played.states if each.route else None for each in checked[: len(episodes)]],
        miss,
        fault and f"In a replay from the start, {fault}, and {miss}. {advice(task)}",
    )


def advice(task: Task) -> str:
    fix = "make" if task.has_state_methods else "add restore_state and save_state, and make"
    return (
        "Store each episode's seed, keep all state in the environment object, and draw from "
        f"self.np_random alone, or {fix} save_state cover all that `step` reads."
    )


def _random_play(task: Task) -> tuple[list[Episode], bool]:
    """Some episodes of random actions, and whether their snapshots repeat them."""
    if "random play" not in task.verdicts:
        drawn, episodes = random_actions(task.spec), list[Episode]()
        size = min(task.spec.step_limit, RANDOM_EPISODE_STEPS)
        with task.instances(2) as copies:
            while sum(len(each.actions) for each in episodes) < RANDOM_STEPS:
                route = Route(len(episodes), {}, np.vstack(list(islice(drawn, size))))
                played = replayed(copies[0], route)
                length = max(1, int(np.isfinite(played.outcomes[:, -1]).sum()))
                episodes.append(_rows_of(played, np.arange(length)))
            is_sound = not (task.layout.engine or any(misses(copies, k).any() for k in episodes))
        task.verdicts["random play"] = episodes, is_sound
    return task.verdicts["random play"]


def _rows_of(episode: Episode, rows: np.ndarray) -> Episode:
    seed, actions, states, outcomes, random = episode
    return Episode(
        seed, actions[rows], take(states, rows), outcomes[rows], [random[k] for k in rows]
    )


def _taking_turns(task: Task, episode: Episode) -> Task:
    """The task with copies that keep out of each other's way, if the episode replays only so."""
    careful = task.with_layout(replace(task.layout, shares_state=True))
    with careful.instances(2) as copies:
        return careful if find_route(copies, episode)[0] else task


def _check_and_learn(task: Task, episodes: list[Episode]) -> tuple[Task, list[_Checked]]:
    """Each time that the layout grows, all the episodes are checked again."""
    lessons = MOST_LESSONS if task.takes_snapshots and not task.layout.engine else 0
    checked: list[_Checked] = []
    while len(checked) < len(episodes):
        with task.instances(2) as copies:
            for episode in episodes[len(checked) :]:
                checked.append(found := _check(copies, episode))
                if found.miss and lessons:
                    lessons, known = lessons - 1, task.layout.learned
                    task = _learn(task, copies[0], episode, found.route)
                    checked = checked if task.layout.learned == known else []
                    break
    return task, checked


def _check(copies: list[Instance], episode: Episode) -> _Checked:
    route, played = find_route(copies, episode)
    due, astray, unexplained = episode.outcomes, None, None
    if engine := copies[0].layout.engine:
        astray = difference(played.outcomes, due, loosely(due))
        return _Checked(episode, route, f"no snapshot holds {engine}'s contacts", astray)
    if route is None:  # as where its states were fitted, or its steps drew other random numbers
        astray = difference(played.outcomes, due, loosely(due))
        played = replayed(copies[0], episode.routes[-1], episode.states)
        drew = [repr(old) != repr(new) for old, new in zip(played.random, played.random[1:])]
        due = np.where(np.array(drew)[:, None], np.nan, due)
        unexplained = difference(played.outcomes, due, loosely(due))
    due = played.outcomes
    miss = difference(restored(copies, played), due, strictly(due)) or unexplained
    return _Checked(played, route, miss, astray)


def _learn(task: Task, copy: Instance, episode: Episode, route: Route | None) -> Task:
    """The task with the further parts of its state that change in this episode."""
    way = route or episode.routes[-1], None if route else episode.states
    outcomes, every = np.zeros(episode.outcomes.shape), -(-len(episode.actions) // MOST_MOMENTS)
    rows = steps(copy, way[0], outcomes, way[1])
    seen = copy.discover((row, outcomes[row - 1]) for row in rows if row % every == 0)
    own = task.layout
    new = [
        each
        for each in seen.held
        if each not in (*own.held, *own.learned) and _can_be_stored(each, own)
    ]
    learned, shared = (*own.learned, *new), own.shared | seen.shared
    wider = task.with_layout(replace(own, learned=learned, shared=shared, unsaved=seen.unsaved))
    return wider if new or copy.data is None else _with_lagging_fields(wider, copy, *way)


def _can_be_stored(part: Held, layout: Layout) -> bool:
    if isinstance(part, MujocoField):
        return True
    plain = all(type(key.name) in (str, int) for key in part.path)
    return plain and part.path[:-1] in layout.holders and part != NOTHING


def _with_lagging_fields(task: Task, copy: Instance, route: Route, states: Rows | None) -> Task:
    """A step may read what MuJoCo derived a substep ago, such as a body's position for a speed."""
    own = task.layout
    fields = [
        MujocoField(f"data.{k}", "data", k, None, getattr(copy.data, k).size) for k in DERIVED
    ]
    fields = [each for each in fields if each.size and each not in own.learned]
    widest = task.with_layout(replace(own, learned=(*own.learned, *fields)))
    with widest.instances(2) as copies:
        played, needed = replayed(copies[0], route, states), []
        whole = played.states[COLUMN]
        without = played._replace(states=played.states | {COLUMN: whole[:, : own.widths[COLUMN]]})
        rows = np.flatnonzero(misses(copies, without) & ~misses(copies, played))
        tried = _rows_of(played, rows[:: 1 + len(rows) // LAG_ROWS])
        for field, place in widest.layout.placed[len(own.placed) :]:
            kept, tried.states[COLUMN][:, place] = tried.states[COLUMN][:, place].copy(), np.nan
            if misses(copies, tried).any():
                tried.states[COLUMN][:, place] = kept
                needed.append(field)
    return task.with_layout(replace(own, learned=(*own.learned, *needed)))
