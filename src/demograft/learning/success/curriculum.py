"""A reverse curriculum: where along each demonstration the episodes start.

It follows Salimans and Chen (2018), and has a frontier for each path, as RFCL (Tao et al., 2024).
"""

import numpy as np

from demograft.base.progress import log
from demograft.learning.checkpoints import Stateful
from demograft.learning.run import Run
from demograft.learning.starts import note_start_states, reset
from demograft.learning.success.bridge import Bridge
from demograft.learning.success.paths import Paths
from demograft.learning.success.settings import Plan
from demograft.simulation.restoring import is_known
from demograft.simulation.simulator import Simulator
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


class Curriculum(Stateful):
    """Begins each episode of the `simulator` from a state of a path, or from a reset."""

    checkpointed = ("simulator", "frontiers", "source", "reset_success")

    def __init__(self, run: Run, plan: Plan, paths: Paths, simulator: Simulator) -> None:
        self._run, self._plan, self._paths, self.simulator = run, plan, paths, simulator
        self.frontiers = np.full(len(paths.ends), FIRST_FRONTIER)
        self.source = np.full(simulator.size, RESET)  # the path of each simulation's episode
        self.reset_success = np.zeros(())
        usable = np.zeros(len(paths.on_path), bool)
        if plan.reset_share != 1:
            exact = paths.rows["state_exact"]
            usable = paths.on_path & is_known(run.task, paths.rows)
            usable &= exact | (not plan.exact_starts)
            note_start_states(run, exact[usable])
            if not usable.any():
                log.warning("No successful episode has a state, so each one starts from a reset.")
        # A row without a state gives way to the last one before it that has.
        self._start_row = np.maximum.accumulate(np.where(usable, np.arange(len(usable)), -1))
        self._branchable = np.flatnonzero(
            self._start_row[paths.ends - 1] >= paths.ends - paths.lengths
        )
        self._first_usable = np.flatnonzero(usable)[
            np.searchsorted(np.flatnonzero(usable), (paths.ends - paths.lengths)[self._branchable])
        ]
        self._bridge = None
        if self.branches and plan.curriculum == "frontier":
            bridge = Bridge(simulator, run.rng)
            self._bridge = bridge if bridge.is_possible else None
        self._end = 2 if self._bridge else 1  # the frontier that has reached the resets

    @property
    def branches(self) -> bool:
        return bool(len(self._branchable))

    @property
    def reset_share(self) -> float:
        """Resets take over as the frontiers come near them, or as they succeed."""
        if not self.branches:
            return 1.0
        if self._plan.reset_share is not None:
            return self._plan.reset_share
        way = (self.progress() / self._end).mean()
        receded = 0.8 * way**4 if self._plan.curriculum == "frontier" else 0
        return float(np.clip(max(receded, 2 * self.reset_success), LEAST_RESETS, MOST_RESETS))

    def progress(self) -> np.ndarray:
        """How far each frontier has come: 1 at its path's first state, and 2 at the resets."""
        return self.frontiers[self._branchable].clip(max=self._end)

    @property
    def taken_over(self) -> float:
        """The share of the way to success that the policy's own successes cover."""
        follows = self.branches and self._plan.curriculum == "frontier"
        return float(max(self.progress().clip(max=1).mean() if follows else 0, self.reset_success))

    def restart(self, ids: np.ndarray) -> None:
        rng, plan = self._run.rng, self._plan
        resets = rng.random(len(ids)) < self.reset_share
        reset(self.simulator, ids[resets], rng)
        self.source[ids], self.simulator.steps_left[ids] = RESET, plan.reset_steps
        if resets.all():
            return
        ids = ids[~resets]
        drawn, share = rng.integers(len(self._branchable), size=len(ids)), rng.random(len(ids))
        self.source[ids] = self._branchable[drawn]
        if plan.curriculum == "frontier":
            share = self.frontiers[self.source[ids]] * np.interp(share, (0, 1), AROUND_FRONTIER)
        self._branch(ids, drawn, share)

    def _branch(self, ids: np.ndarray, drawn: np.ndarray, share: np.ndarray) -> None:
        """`drawn` are places among the branchable paths. `share` is measured as a frontier is."""
        rng, plan, paths, path = self._run.rng, self._plan, self._paths, self._branchable[drawn]
        simulator = self.simulator
        back = np.ceil(share.clip(1e-9, 1) * paths.lengths[path]).astype(np.int64)
        row = np.maximum(self._start_row[paths.ends[path] - back], self._first_usable[drawn])
        columns = {name: paths.rows[name] for name in self._run.task.start_columns}
        starts, across = take(columns, row), (share - 1).clip(0, self._end - 1)
        on_bridge, on_path = across > 0, across == 0
        simulator.restore(ids[on_path], take(starts, on_path), plan.reset_steps, rng)
        if self._bridge and on_bridge.any():
            moved = self._bridge.between(ids[on_bridge], take(starts, on_bridge), across[on_bridge])
            simulator.restore(ids[on_bridge], moved, plan.reset_steps, rng)
        # A branch of a slow demonstrator only counts as a success if it beats their pace.
        allowed = GRACE_STEPS + (paths.ends[path] - row) * (2 / 3 if paths.slow else 3 / 2)
        allowed += across * (plan.reset_steps - allowed)
        simulator.steps_left[ids] = plan.branch_steps or np.minimum(allowed, plan.reset_steps)

    def record(self, ids: np.ndarray, succeeded: np.ndarray) -> None:
        """Take in how the episodes of these simulations have ended."""
        for path, success in zip(self.source[ids], succeeded):
            if path == RESET:
                self.reset_success += SUCCESS_RATE_STEP * (success - self.reset_success)
            else:
                self.frontiers += SHARED_MOVE if success else -SHARED_MOVE
                self.frontiers[path] += OWN_MOVE if success else -OWN_MOVE
                self.frontiers.clip(NEAREST, self._end + 0.1, out=self.frontiers)

    def start_from(self, episode_id: np.ndarray, step: np.ndarray, succeeded: np.ndarray) -> None:
        """Set the first frontier from stored rollouts, which branched from these rows. It is the
        point that best parts those that succeeded from those that failed."""
        paths = self._paths
        episodes = paths.rows["episode_id"][paths.ends - 1]
        path = np.searchsorted(episodes, episode_id).clip(max=len(episodes) - 1)
        share = 1 - step / paths.lengths[path]
        chosen = np.flatnonzero((episodes[path] == episode_id) & (share > 0))
        if len(order := chosen[np.argsort(share[chosen], kind="stable")]):
            balance = np.cumsum(np.where(succeeded[order], 1, -1))
            self.frontiers[:] = max(NEAREST, share[order][balance.argmax()])
