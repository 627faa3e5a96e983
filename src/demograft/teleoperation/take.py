"""The episode that is being driven, which can be rewound."""

import dataclasses
from typing import Any

import numpy as np

from demograft.policies.controller import Choice, Controller
from demograft.rollouts.loop import Step, roll_out, to_rows
from demograft.rollouts.windows import Sensor, Windows
from demograft.simulation.simulator import Simulator
from demograft.simulation.steps import Route
from demograft.trajectories.schema import Rows

ONE = np.arange(1)
OPERATOR, POLICY = "operator", "policy"  # the values of the column `driver`


class Drivers:
    """Takes the operator's `action`, or else the policy's. The policy sees every step."""

    always_samples = False

    def __init__(self, policy: Controller | None, action_size: int) -> None:
        self._policy, self.output_size = policy, action_size
        self.action: np.ndarray | None = None

    def new_state(self, size: int) -> np.ndarray:
        return self._policy.new_state(size) if self._policy else np.zeros(size)

    def remember(
        self, state: np.ndarray, action: np.ndarray, observation: Any, first: np.ndarray
    ) -> np.ndarray:
        return self._policy.remember(state, action, observation, first) if self._policy else state

    def act(self, state: np.ndarray, rng: np.random.Generator | None) -> Choice:
        # It is asked even if it does not drive, so that it uses up any chunk of actions.
        own = self._policy and self._policy.act(state, rng if self._policy.always_samples else None)
        if self.action is None:
            assert own
            return own._replace(output=own.action)
        action = self.action.astype(np.float32)[None]
        return Choice(action, action, action, own.state if own else None)


class Take:
    """An episode from the reset with `seed`. A *moment* is the state after so many of its steps."""

    def __init__(
        self, simulator: Simulator, seed: int, policy: Controller | None, sensor: Sensor
    ) -> None:
        self._simulator, self.seed, self._sensor = simulator, seed, sensor
        self._drivers = Drivers(policy, simulator.spec.action_size)
        self._begin()

    def _begin(self) -> None:
        self._simulator.reset(ONE, [self.seed])
        self.steps: list[Step] = []
        self.drivers: list[str] = []
        self.succeeds: list[bool] = []
        self.returns = [0.0]  # at each moment
        self._windows = Windows(self._simulator, self._drivers, self._sensor)
        self._rng = np.random.default_rng([self.seed, 1])

    def __len__(self) -> int:
        return len(self.steps)

    @property
    def has_ended(self) -> bool:
        return not self._simulator.running().size

    def step(self, action: np.ndarray | None) -> None:
        """With no `action`, the policy drives."""
        self._drivers.action = action
        step = next(roll_out(self._simulator, self._drivers, self._rng, windows=self._windows))
        self.steps.append(step._replace(window=np.zeros(0), sensed=None))  # which may hold frames
        self.drivers.append(POLICY if action is None else OPERATOR)
        self.succeeds.append(step.outcome.success is not None and bool(step.outcome.success[0] > 0))
        self.returns.append(self.returns[-1] + float(step.outcome.reward[0]))

    def rewind(self, moment: int) -> None:
        """Drop what came after. It replays from the reset, and restores no snapshot, so that the
        episode follows from its seed in any simulator, and the policy remembers what it did."""
        steps, drivers = self.steps[:moment], self.drivers[:moment]
        self._begin()
        for each in steps:
            if not self.has_ended:
                self.step(each.choice.action[0])
        self.drivers = drivers[: len(self)]

    def pose(self, moment: int, with_route: bool = False) -> Rows:
        """The one row that cameras need."""
        simulator = self._simulator
        if moment < len(self):
            rows = self.steps[moment].state | {"observation": self.steps[moment].observation}
        else:
            rows = simulator.states(ONE) | {"observation": simulator.observation[ONE]}
        if with_route:
            route: Route = simulator.routes(ONE)[0]
            rows["route"] = np.array([dataclasses.replace(route, steps=moment)], object)
        return rows

    def rows(self) -> Rows:
        """An episode that has not ended is cut off."""
        last = self.steps[-1]
        cut = last.outcome._replace(truncated=last.outcome.truncated | ~last.outcome.terminated)
        rows = to_rows([*self.steps[:-1], last._replace(outcome=cut)])
        return rows | {"driver": np.array(self.drivers, object)}
