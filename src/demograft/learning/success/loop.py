"""The success objective from start to end: clone, then learn off-policy along a curriculum."""

import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np
import torch

from demograft.base.progress import log
from demograft.learning.guard import EPISODES_AT_ONCE, Guard, Schedule, Validation
from demograft.learning.run import Run
from demograft.learning.success.agent import SuccessAgent
from demograft.learning.success.clone import LOOK_AHEADS, blank_policy, fit_clone
from demograft.learning.success.curriculum import Curriculum
from demograft.learning.success.explorer import Explorer
from demograft.learning.success.features import ActionFeatures
from demograft.learning.success.paths import Paths
from demograft.learning.success.replay import SuccessReplay
from demograft.learning.success.settings import Plan
from demograft.learning.success.signal import SuccessSignal
from demograft.learning.success.stored import add_augmentations, demonstrated_episodes
from demograft.learning.success.trials import SOLVED_EPISODES, Trials
from demograft.policies.policy import Policy
from demograft.simulation.verification import missing_states, require_restoring

if TYPE_CHECKING:
    from demograft.learning.algorithms.graft import GraftSettings

ROUND_STEPS = 256  # simulator steps, beside which the networks make UPDATES updates
UPDATES, BATCH_SIZE = 64, 128
CRITIC_ROUNDS = 16  # the first rounds, in which only the critic learns
GUARD_EPISODES = 32
STREAK = 16  # after this many noiseless successes in a row, the policy is tested for being solved
FRONTIER_POINTS = 1000  # the most that training.json holds


def learn(run: Run, settings: "GraftSettings", signal: SuccessSignal) -> Policy:
    learner = SuccessLearner(run, settings, signal)
    with ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,)) as updater:
        solved = learner.train(updater)
    return learner.finish(solved)


class SuccessLearner:
    """Making one clones the demonstrations and fills the replay."""

    def __init__(self, run: Run, settings: "GraftSettings", signal: SuccessSignal) -> None:
        self._run, self._settings, paths = run, settings, Paths(run, signal)
        self._plan = plan = _plan(run, settings, paths)
        simulator = run.task.simulator(plan.simulations, run.workers, plan.steps)
        simulator.vary(settings.dynamics)
        blank = blank_policy(run, plan, paths, simulator)
        self._features = features = ActionFeatures(blank, paths.rows["action"])
        self._patience = min(paths.patience, simulator.limit)
        validation = Validation(run, settings, self._patience, EPISODES_AT_ONCE)
        self._trials = Trials(validation, signal)
        look_ahead, clone = self._fastest_clone(paths, blank)

        n = int(np.clip(round(paths.duration / 12), 3, 10))  # steps that a transition spans
        stored = sum(each.rows for each in (run.inputs.demos, run.inputs.augmentations) if each)
        shown = demonstrated_episodes(paths, blank, features, look_ahead)
        self._replay = SuccessReplay(shown, plan.steps + stored, n, plan.gamma)
        curriculum, uses = Curriculum(run, plan, paths, simulator), settings.augmentation_uses
        add_augmentations(run, uses, signal, self._replay, curriculum, blank, features)
        self._replay.add(shown)
        self._agent = SuccessAgent(plan, features, clone, run.rng)
        self._explorer = Explorer(plan, signal, curriculum, blank, features, run.rng)
        affordable = settings.validation_share * plan.steps / self._patience
        schedule = Schedule.within(affordable, GUARD_EPISODES)
        self._guard = schedule and Guard(run, schedule, self._trials.successes, clone)
        # A row for each point: steps, the least, mean and greatest progress, and the reset share.
        self._frontier = np.full((FRONTIER_POINTS + 1, 5), np.nan)
        used = dataclasses.asdict(plan) | {"objective": "success", "look_ahead": look_ahead}
        run.summary["settings"] = settings.model_dump() | used

    def _fastest_clone(self, paths: Paths, blank: Policy) -> tuple[int, dict[str, np.ndarray]]:
        """Return a look-ahead and its clone's layers. For a slow demonstrator, several are tried
        if that takes no more than a fifth of the steps."""
        plan, choices = self._plan, [self._settings.look_ahead or 0]
        affordable = len(LOOK_AHEADS) * EPISODES_AT_ONCE * self._patience <= plan.steps / 5
        if self._settings.look_ahead is None and paths.slow and affordable:
            choices = sorted({round(share * paths.duration) for share in LOOK_AHEADS})
        clones = {k: fit_clone(self._run, plan, paths, blank, self._features, k) for k in choices}

        def rate(look_ahead: int) -> float:
            policy = self._features.to_policy(clones[look_ahead], plan.noise)
            return self._trials.successes(policy, EPISODES_AT_ONCE).mean()

        best = max(choices, key=rate) if len(choices) > 1 else choices[0]
        return best, clones[best]

    def _policy(self) -> Policy:
        return self._features.to_policy(self._agent.layers(), self._plan.noise)

    def train(self, updater: ThreadPoolExecutor) -> bool:
        """Learn until the steps are spent or the task is solved, and say whether it was."""
        run, plan, guard, explorer = self._run, self._plan, self._guard, self._explorer
        ticks = max(1, ROUND_STEPS // plan.simulations)
        size, points = ticks * plan.simulations, self._settings.curve_points
        budget = plan.steps - (guard.schedule.last * self._patience if guard else 0)
        total = max(1, budget // size)
        every = max(4, math.ceil(total / FRONTIER_POINTS))
        state = [self._agent, self._replay, explorer, guard, self._frontier]
        for number in run.rounds("success", total, state):
            if number and run.simulator_steps + size > budget:
                break
            before = self._policy()
            if number == 0 and points:
                run.measure(before, 0)
            if guard and guard.is_due(run.simulator_steps / budget):
                self._check(guard)
            if number % every == 0:
                self._note_frontier(number // every)
            self._round(updater, ticks, critic_only=number < CRITIC_ROUNDS)
            run.last_good = before
            run.board.add("train", run.simulator_steps, run.metrics)
            # A run often ends early, so the curve's points are closest at its beginning.
            due = (len(run.curve.points) / max(1, points)) ** 2 * plan.steps
            if 0 < len(run.curve.points) < points and run.simulator_steps >= due:
                run.measure(self._policy())
            affordable = run.simulator_steps + SOLVED_EPISODES * self._patience <= budget
            if self._settings.stop_when_solved and explorer.streak >= STREAK and affordable:
                explorer.streak[...] = 0
                if self._trials.is_solved(self._policy(), first=run.simulator_steps):
                    return True
        return False

    def _round(self, updater: ThreadPoolExecutor, ticks: int, critic_only: bool) -> None:
        """The networks learn while the simulations step. Each side has only what the other had
        finished before this round, so the result is the same on any number of cores."""
        run, agent, layers = self._run, self._agent, self._agent.layers()
        curriculum = self._explorer.curriculum
        batches = self._replay.batches(run.rng, UPDATES, BATCH_SIZE, curriculum.taken_over)
        noise = run.rng.standard_normal((UPDATES, BATCH_SIZE, self._features.size), np.float32)
        loss = updater.submit(agent.update, batches, noise, critic_only)
        if run.workers == 1:
            loss.result()
        for episodes in self._explorer.play(layers, ticks):
            self._replay.add(episodes)
        run.simulator_steps += ticks * self._plan.simulations
        run.metrics |= {
            "value_loss": loss.result(),
            "reset_success": float(curriculum.reset_success),
        }

    def _check(self, guard: Guard, last: bool = False) -> None:
        if guard.goes_back(self._policy(), self._agent.layers(), last):
            self._agent.go_back(guard.best)
        self._agent.step_size[...] = guard.step_size

    def _note_frontier(self, place: int) -> None:
        curriculum = self._explorer.curriculum
        if curriculum.branches and self._plan.curriculum == "frontier":
            each = curriculum.progress()
            spread = each.min(), each.mean(), each.max()
            self._frontier[place] = self._run.simulator_steps, *spread, curriculum.reset_share

    def finish(self, solved: bool) -> Policy:
        run, guard = self._run, self._guard
        if solved:
            log.info(
                "Solved after %s steps: it failed in no more than one of %d new scenes. Set "
                "stop_when_solved=false to use all steps.", f"{run.simulator_steps:,}",
                SOLVED_EPISODES,
            )  # fmt: skip
        elif guard:
            self._check(guard, last=True)
        self._note_frontier(FRONTIER_POINTS)
        if self._settings.curve_points:
            run.measure(self._policy())
        names = "simulator_steps", "least", "mean", "greatest", "reset_share"
        points = self._frontier[np.isfinite(self._frontier[:, 0])].round(3)
        run.summary |= {"solved": solved, "validation": guard.summary() if guard else []}
        run.summary["frontier"] = dict(zip(names, points.T.tolist())) if len(points) else None
        return self._policy()


def _plan(run: Run, settings: "GraftSettings", paths: Paths) -> Plan:
    """Return the plan, without branches if there are no states to start from."""
    plan = Plan.of(settings, paths)
    if plan.reset_share == 1:
        return plan
    if lack := missing_states(run.task, run.inputs.demos):
        log.warning("Nothing can branch, so every episode starts from a reset. %s", lack)
        return dataclasses.replace(plan, reset_share=1.0)
    require_restoring(run.task, run.inputs.demos)
    return plan
