"""A reverse curriculum: where along each demonstration the episodes start.

It follows Salimans and Chen (2018), and has a frontier for each path, as RFCL (Tao et al., 2024).
"""

import math
from typing import Literal

import numpy as np

from demograft.base.errors import DemograftError
from demograft.learning.curriculum.bridge import Bridge
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.outcomes import Outcomes
from demograft.learning.run import Run
from demograft.learning.settings import Requirements
from demograft.learning.starts import (
    NO_TRUE_STATES,
    Starts,
    StartSettings,
    note_start_states,
)
from demograft.rollouts.loop import Step
from demograft.simulation.restoring.verification import require_restoring
from demograft.trajectories.schema import take

RESET = -1  # stands in the place of a path's number
# A frontier is the share of its path that lies between it and the success. From 1 to 2 it is on the
# bridge, which leads from the path's first state to the resets.
FIRST_FRONTIER, NEAREST = 0.25, 0.03
# A success moves frontiers back and a failure forward, by as much, so they settle where half of
# the branches succeed. Every frontier takes the shared move, since one policy serves them all.
OWN_MOVE, SHARED_MOVE = 0.02, 0.003
AROUND_FRONTIER = 0.7, 1.15  # a branch starts at a distance from this range, times the frontier's
LEAST_RESETS, MOST_RESETS = 0.1, 0.9  # of the starts
SUCCESS_RATE_STEP = 1 / 20  # of the moving average over the episodes from resets
GRACE_STEPS = 20
FRONTIER_POINTS, STEPS_PER_POINT = 1000, 1024  # the most and the closest that training.json holds
HISTORY = (
    "simulator_steps",
    "least",
    "mean",
    "greatest",
    "reset_share",
)  # the middle three of progress


class CurriculumSettings(StartSettings):
    """A reverse curriculum along the demonstrations that succeed."""

    # `frontier` moves the branches back along each demonstration as the policy succeeds, and
    # `uniform` starts them anywhere along it.
    curriculum: Literal["none", "frontier", "uniform"] = "none"

    @property
    def branches(self) -> bool:
        return super().branches or (self.curriculum != "none" and self.reset_share is None)

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "own_share", self.curriculum == "none", "curriculum: none"

    def demo_keys(self) -> list[str]:
        return ["curriculum"] * (self.curriculum != "none") + super().demo_keys()


class Curriculum(Starts):
    """Begins each episode from a state of a path, or from a reset."""

    _settings: CurriculumSettings
    checkpointed: tuple[str, ...] = (
        "simulator", "frontiers", "source", "succeeded", "reset_success", "_history",
        "is_new", "_first_seen", "_first_step", "latest_resets", "latest_branches",
    )  # fmt: skip

    def __init__(self, run: Run, settings: CurriculumSettings, demos: SuccessfulDemos) -> None:
        super().__init__(run, settings)
        self._demos, self._reset_steps = demos, settings.reset_steps or demos.patience
        self.frontiers = np.full(len(demos.ends), FIRST_FRONTIER)
        self.source = np.full(self.simulator.size, RESET)  # the path of each simulation's episode
        self.succeeded = np.zeros(self.simulator.size, bool)  # that episode, as of its latest step
        self.is_new = np.zeros(self.simulator.size, bool)  # whether it is in a new scene
        self.reset_success = np.zeros(())  # at the end of the episodes in new scenes
        self._history = np.full((settings.steps // STEPS_PER_POINT + 2, len(HISTORY)), np.nan)
        # Each episode's first observation, and the step of its path at which it began.
        self._first_seen = np.zeros_like(self.simulator.observation)
        self._first_step = np.zeros(self.simulator.size, np.int64)
        self.latest_resets = Outcomes(run.task.spec.observation_size)
        self.latest_branches = Outcomes(2)  # by their paths and those steps
        usable = np.zeros(len(demos.on_path), bool)
        if settings.branches:
            require_restoring(run.task, run.inputs.demos)
            if not (usable := demos.is_usable).any():
                raise DemograftError(
                    NO_TRUE_STATES % f"{run.inputs.required_demos.path}, where it succeeds"
                )
            note_start_states(run, demos.rows["state_exact"][usable])
        # A row without a state gives way to the last one before it that has, or else to the first.
        rows, firsts = np.flatnonzero(usable), demos.ends - demos.lengths
        self._start_row = np.maximum.accumulate(np.where(usable, np.arange(len(usable)), -1))
        self._branchable = np.flatnonzero(self._start_row[demos.ends - 1] >= firsts)
        self._first_usable = rows[np.searchsorted(rows, firsts[self._branchable])]
        self._has_frontier = settings.branches and settings.curriculum == "frontier"
        bridge = Bridge(self.simulator, run.rng) if self._has_frontier else None
        self._bridge = bridge if bridge and bridge.is_possible else None
        self._end = 2 if self._bridge else 1  # the frontier that has reached the resets

    @property
    def reset_share(self) -> float:
        """Resets take over as the frontiers come near them, or as they succeed."""
        if self._settings.reset_share is not None:
            return self._settings.reset_share
        receded = 0.8 * (self.progress() / self._end).mean() ** 4 if self._has_frontier else 0
        return float(np.clip(max(receded, 2 * self.reset_success), LEAST_RESETS, MOST_RESETS))

    def progress(self) -> np.ndarray:
        """How far each frontier has come: 1 at its path's first state, and 2 at the resets."""
        return self.frontiers[self._branchable].clip(max=self._end)

    @property
    def typical_path(self) -> int:
        """The one whose frontier has come a middling way."""
        order = np.argsort(self.progress(), kind="stable")
        return int(self._branchable[order[(len(order) - 1) // 2]])

    @property
    def frontier_step(self) -> int:
        """The step of that path at which its frontier is."""
        demos, path = self._demos, self.typical_path
        back = math.ceil(min(1, self.frontiers[path]) * demos.lengths[path])
        return int(demos.rows["step"][demos.ends[path] - back])

    def place(self) -> str:
        """Where that frontier is, in words."""
        frontier, name = self.frontiers[self.typical_path], self._demos.name(self.typical_path)
        if frontier >= self._end:
            return "at the resets"
        if frontier > 1:
            return f"{frontier - 1:.0%} of the way from the start of {name} to new scenes"
        return f"at step {self.frontier_step} of {name}"

    @property
    def taken_over(self) -> float:
        """The share of the way to success that the policy's own successes cover."""
        covered = self.progress().clip(max=1).mean() if self._has_frontier else 0
        return float(max(covered, self.reset_success))

    def begin(self) -> None:
        self.restart(np.arange(self.simulator.size))

    def restart(self, ids: np.ndarray) -> None:
        rng, simulator, demos = self._run.rng, self.simulator, self._demos
        resets = rng.random(len(ids)) < self.reset_share
        self.is_new[ids] = resets
        self._reset(ids[resets])
        self.source[ids], simulator.steps_left[ids] = RESET, self._reset_steps
        if len(branching := ids[~resets]):
            drawn = demos.draw(rng, demos.ends[self._branchable] - 1, len(branching))
            self.source[branching], share = self._branchable[drawn], rng.random(len(branching))
            if self._has_frontier:
                around = np.interp(share, (0, 1), AROUND_FRONTIER)
                share = self.frontiers[self.source[branching]] * around
            self._branch(branching, drawn, share)
        simulator.steps_left[ids] = simulator.steps_left[ids].clip(max=simulator.limit)
        self._first_seen[ids] = simulator.observation[ids]

    def _reset(self, ids: np.ndarray) -> None:
        super().restart(ids)

    def _branch(self, ids: np.ndarray, drawn: np.ndarray, share: np.ndarray) -> None:
        """`drawn` are places among the branchable paths. `share` is measured as a frontier is."""
        rng, demos, path = self._run.rng, self._demos, self._branchable[drawn]
        simulator, longest = self.simulator, self._reset_steps
        back = np.ceil(share.clip(1e-9, 1) * demos.lengths[path]).astype(np.int64)
        row = np.maximum(self._start_row[demos.ends[path] - back], self._first_usable[drawn])
        columns = {name: demos.rows[name] for name in self._run.task.start_columns}
        starts, across = take(columns, row), (share - 1).clip(0, self._end - 1)
        on_bridge, on_path = across > 0, across == 0
        self._first_step[ids] = demos.rows["step"][row]
        simulator.restore(ids[on_path], take(starts, on_path), longest, rng)
        if self._bridge and on_bridge.any():
            moved = self._bridge.between(ids[on_bridge], take(starts, on_bridge), across[on_bridge])
            simulator.restore(ids[on_bridge], moved, longest, rng)
        # A branch of a slow demonstrator only counts as a success if it beats their pace.
        allowed = GRACE_STEPS + (demos.ends[path] - row) * (2 / 3 if demos.slow else 3 / 2)
        allowed += across * (longest - allowed)
        simulator.steps_left[ids] = self._settings.branch_steps or np.minimum(allowed, longest)

    def follow(self, step: Step) -> None:
        """Let an episode hold its first success, and move the frontiers as episodes end."""
        simulator = self.simulator
        succeeds = self._demos.signal.of_outcome(step.outcome)
        self.succeeded &= step.age > 0
        holds = succeeds & ~self.succeeded & (simulator.steps_left > 0)
        simulator.steps_left[holds] = np.minimum(
            self._hold_steps(), simulator.limit - simulator.age
        )[holds]
        self.succeeded |= succeeds
        for each in np.flatnonzero(simulator.steps_left == 0).tolist():
            path, success = self.source[each], self.succeeded[each]
            if self.is_new[each]:
                self._ended_in_new_scene(each, succeeds[each])
            elif path != RESET:
                self.latest_branches.add(np.array([path, self._first_step[each]]), success)
                self.frontiers += SHARED_MOVE if success else -SHARED_MOVE
                self.frontiers[path] += OWN_MOVE if success else -OWN_MOVE
                self.frontiers.clip(NEAREST, self._end + 0.1, out=self.frontiers)
        self._run.metrics["reset_success"] = float(self.reset_success)

    def _hold_steps(self) -> np.ndarray | int:
        return self._demos.hold

    def _ended_in_new_scene(self, simulation: int, is_finished: bool) -> None:
        self.latest_resets.add(self._first_seen[simulation], is_finished)
        self.reset_success += SUCCESS_RATE_STEP * (is_finished - self.reset_success)

    def begin_round(self, steps: int) -> None:
        self._note(self._history[self._run.simulator_steps // STEPS_PER_POINT])
        self._run.status = f"{float(self.reset_success):.0%} succeed from resets"
        if self._has_frontier:
            self._run.metrics["frontier"] = float(self.progress().mean())
            self._run.status += f", and the frontier is {self.place()}"

    def _note(self, point: np.ndarray) -> None:
        if self._has_frontier and np.isnan(point[0]):
            each = self.progress()
            spread = each.min(), each.mean(), each.max()
            point[:] = self._run.simulator_steps, *spread, self.reset_share

    def finish(self) -> None:
        self._note(self._history[-1])
        noted = self._history[np.isfinite(self._history[:, 0])].round(3)
        points = noted[:: -math.ceil(len(noted) / FRONTIER_POINTS) or -1][::-1].T.tolist()
        self._run.summary["frontier"] = dict(zip(HISTORY, points)) if self._has_frontier else None
