"""A table's episodes with a state on every row. Where it stores none, they are replayed."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from demograft.base.errors import DemograftError
from demograft.rendering.puppet import VISIBLE
from demograft.simulation.restoring.outcomes import spacing
from demograft.simulation.restoring.table_states import is_known, stored_states
from demograft.simulation.simulator import Simulator
from demograft.simulation.task import Task
from demograft.simulation.variants import Varied
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, Rows, concatenate, take

COLUMNS = ("episode_id", "step", "observation", "action", "seed", "variant")
TOLERANCE = 0.01  # of a replayed observation, both absolute and relative
ONE = np.arange(1)


def stored_episodes(task: Task, table: Table, columns: tuple[str, ...] = ()) -> Iterator[Rows]:
    """Each episode, with its rows' numbers in "row", and with NaN for the states that it lacks."""
    begun: list[Rows] = []
    for batch in stored_states(task, table, (*COLUMNS, *columns)):
        edges = np.union1d(np.flatnonzero(batch["step"] == 0), [0, len(batch["step"])])
        for start, stop in pairwise(edges):
            if begun and batch["step"][start] == 0:
                yield concatenate(begun)
                begun = []
            begun.append(take(batch, slice(start, stop)))
    if begun:
        yield concatenate(begun)


def lacking(task: Task, episode: Rows) -> list[str]:
    """The parts of the state that a picture shows, and that some of these rows lack."""
    parts = {"state": ~is_known(task, episode)}
    if "qpos" in task.state_widths:
        parts["qpos"] = np.isnan(episode["qpos"])
    for field, place in task.mujoco_fields:
        if field.field in VISIBLE and field.size:
            parts[field.name] = np.isnan(episode["simulator_state"][:, place])
    return [name for name, is_unknown in parts.items() if is_unknown.any()]


class Replayer:
    """Completes the episodes of the table that `about` describes, and that messages call `name`.
    With `by_route`, each row also gets its `route`."""

    def __init__(self, task: Task, about: Metadata, name: str, by_route: bool = False) -> None:
        self._task, self._about, self._name, self._by_route = task, about, name, by_route
        varied = Varied.parse({"variants": about.settings.get("variants")}, f"{name}: ")
        self._variants = {each.name: each for each in varied.dynamics}

    def complete(self, episode: Rows) -> Rows:
        """The episode, ready to be drawn. A replay that is not what happened is refused."""
        rows, miss = self.attempt(episode)
        if miss:
            raise DemograftError(miss)
        return rows

    def attempt(self, episode: Rows) -> tuple[Rows, str | None]:
        """The episode, and how its replay differs from it, if it has one that does."""
        task, where = self._task, f"{self._name}: episode {episode['episode_id'][0]}"
        if not (lacks := lacking(task, episode)) and not self._by_route:
            return episode, None
        fix = "`demograft audit --env ID` says which states a file gives."
        starts = [*self._seeds(episode), *[None] * (not lacking(task, take(episode, ONE)))]
        if not starts:
            raise DemograftError(
                f"{where} cannot be drawn, since it has no {lacks[0]}, and no seed to replay it "
                f"from. {fix}"
            )
        due = episode["observation"]
        allowed = TOLERANCE * (1 + np.abs(due)) + 5 * spacing(due)
        for seed in starts:
            rows = self._replay(episode, seed)
            if not (wrong := (np.abs(rows["observation"] - due) > allowed).any(axis=1)).any():
                return episode | rows | {"observation": due}, None
        if self._about.kind == "rollouts" and self._by_route and None in starts[:1]:
            fix = "A branch lacks the steps that led to it, so augment with --rollouts 0."
        elif self._about.kind == "rollouts":
            fix = "Check the environment, or augment with --scenes, which stores every state."
        return episode | rows, (
            f"{where} has to be replayed to be drawn, and in {task.spec.env} its actions "
            f"give other observations from step {wrong.argmax()} on. {fix}"
        )

    def _seeds(self, episode: Rows) -> list[int]:
        """That of its reset, if it is known."""
        if (seed := str(episode.get("seed", [None])[0])).isdecimal():
            return [int(seed)]
        settings = self._about.settings
        if self._about.kind == "episodes" and {"seed", "episodes"} <= settings.keys():
            return [settings["seed"] + int(episode["episode_id"][0]) % settings["episodes"]]
        return []

    @cached_property
    def _simulator(self) -> Simulator:
        return self._task.simulator(1)

    def _replay(self, episode: Rows, seed: int | None) -> Rows:
        """From the reset with `seed`, or else from the first row's state."""
        simulator, length, seen = self._simulator, len(episode["action"]), []
        if variant := self._variants.get(episode.get("variant", [""])[0]):
            simulator.vary([variant])
        if seed is None:
            simulator.restore(ONE, take(episode, ONE), length, np.random.default_rng(0))
        else:
            simulator.reset(ONE, [seed])
        for action in episode["action"]:
            seen.append(simulator.states(ONE) | {"observation": simulator.observation[ONE]})
            simulator.steps_left[:] = 2  # A recorded episode may go on past the task's own end.
            if len(seen) < length:
                simulator.step(ONE, action[None])
        rows = concatenate(seen)
        if self._by_route:
            (route,) = simulator.routes(ONE)
            rows["route"] = np.array([replace(route, steps=each) for each in range(length)], object)
        return rows
