"""Stepping a run's simulations, for the on-policy and the off-policy loop alike."""

from collections.abc import Iterator

import numpy as np

from demograft.learning.buffers.replay import Transitions
from demograft.learning.checkpoints import Stateful
from demograft.learning.rewards.reward import RewardSum
from demograft.learning.starts import Starts
from demograft.policies.controller import Controller
from demograft.policies.policy import Policy
from demograft.rollouts.loop import Step, roll_out


def transitions_of(step: Step) -> Transitions:
    """Return a step as the policy saw it, with the task's reward."""
    seen, reward, terminated, *_ = step.outcome
    following = np.hstack([step.window[:, seen.shape[1] :], seen])
    return Transitions(step.window, step.choice.output, reward, following, terminated)


class Collector(Stateful):
    """Gives the transitions of simulations whose episodes `starts` begins and `reward` pays."""

    checkpointed = ("starts", "reward", "_windows.seen", "_windows.sent")

    def __init__(self, starts: Starts, reward: RewardSum, policy: Policy, steps: int) -> None:
        """Each simulation will take at most `steps` steps."""
        self.starts, self.reward = starts, reward
        self.every_state = False  # whether each step comes with the simulator's state
        self.lump_sums = True  # if not, the learner adds the gait terms to earlier steps itself
        if reward.gait:
            reward.gait.reserve(starts.simulator.size, min(starts.simulator.limit, steps))
        starts.begin()
        self._windows = starts.windows(policy)
        self._playing: tuple[Controller, Iterator[Step]] | None = None

    def step(self, policy: Controller, rng: np.random.Generator) -> tuple[Step, Transitions]:
        """Step every simulation. Call `restart` before the next step."""
        # One rollout is kept going, since the first step of a new one saves every state.
        if self._playing is None or self._playing[0] is not policy:
            kept = self.every_state, self._windows
            self._playing = policy, roll_out(self.starts.simulator, policy, rng, None, *kept)
        step = next(self._playing[1])
        self.starts.follow(step)
        rows = self.reward.stationary(transitions_of(step))
        if gait := self.reward.gait:
            terminated = rows.terminated | gait.follow(step)
            paid = rows.reward + (gait.lump_sums() if self.lump_sums else 0)
            rows = rows._replace(reward=paid, terminated=terminated)
        return step, rows

    def restart(self, step: Step, rows: Transitions) -> None:
        """Begin new episodes where this step ended one."""
        if (ended := step.ids[rows.terminated | step.outcome.truncated]).size:
            self.starts.restart(ended)
