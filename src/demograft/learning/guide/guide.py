"""The guide: a controller that follows a demonstration's way, moved into the present scene.

It knows the time and a plan, so it is no policy. Its episodes are the first that the policy sees of
other scenes, and the actions that it meant under noise show how to get back onto the way.
"""

from collections.abc import Iterator

import numpy as np

from demograft.base.scaling import length
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.guide.hand import PUSH_STEPS
from demograft.learning.guide.plans import Plan, departure
from demograft.learning.guide.turning import Turn
from demograft.learning.success.noise import CorrelatedNoise
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.learning.success.rest import Rest
from demograft.policies.controller import Choice
from demograft.rollouts.loop import Step
from demograft.simulation.simulator import Simulator

# While the action that it wants is out of bounds, its pace falls by this power, down to this share.
SLOWING, SLOWEST = 3, 0.25
BEYOND = 10  # steps that it goes on past the way's end, where a new scene's success may lie
LONGEST = 0.75  # of the time limit; a demonstration that takes more is followed faster
MOST_PATHS = 32
NOISE = 0.15  # as a share of the demonstrated actions' spread


class Way:
    """One path under a plan. Each array has a row for each step, and for some beyond its end."""

    def __init__(self, plan: Plan, path: np.ndarray, actions: np.ndarray, limit: int) -> None:
        steps = np.arange(len(path) + BEYOND + PUSH_STEPS)
        within, hand = np.minimum(steps, len(path) - 1), path[:, plan.hand.columns]
        beyond = np.minimum(steps - within, BEYOND)[:, None] * (hand[-1] - hand[-2])
        self.seen, self.actions = path[within], actions[within]
        self.weights, self.hand = plan.weights(path)[within], hand[within] + beyond
        # It aims one push ahead, but not past an object that it has yet to come to.
        self.stops = stops = np.r_[plan.arrivals(path), steps[-1]]
        self.aims = self.weights[
            np.minimum(steps + PUSH_STEPS, stops[np.searchsorted(stops, steps)])
        ]
        self.velocity = np.diff(self.hand, axis=0, prepend=self.hand[:1])
        # Until the hand is there, a point's shift is read anew, since objects may still settle.
        self.is_ahead = steps[:, None] <= np.r_[0, plan.arrivals(path), 0]
        self.is_ahead[:2, -1] = True
        # The observation in which the first object has begun to go with the hand.
        self.held = self.seen[departure(self.seen[:, plan.objects[0]]) if plan.objects else 0]
        self.last, self.pace = len(path) + BEYOND - 1, max(1, len(path) / (LONGEST * limit))


class Guide:
    """Acts in episodes that all begin at once. Each follows the nearest of the demonstrations."""

    always_samples = True

    def __init__(
        self,
        plan: Plan,
        gain: float,
        demos: SuccessfulDemos,
        normalizer: ActionNormalizer,
        rest: Rest | None,
        simulator: Simulator,
    ) -> None:
        self.plan, self._normalizer, self._rest, self._simulator = plan, normalizer, rest, simulator
        self._signal, self.output_size = demos.signal, simulator.spec.action_size
        seen, actions = demos.rows["observation"], normalizer.encode(demos.rows["action"])
        paths = [each for each in demos.paths if each.stop - each.start > 1][:MOST_PATHS]
        self._ways = [Way(plan, seen[each], actions[each], simulator.limit) for each in paths]
        effects = plan.hand.gain
        if plan.turning:  # Its fit is rough, and would have a gripper help to turn the wrist.
            switches = (
                np.isclose(actions, normalizer.low) | np.isclose(actions, normalizer.high)
            ).all(0)
            effects = np.c_[effects, plan.turning.gain] * ~switches[:, None]
        self._inverse, size = gain * np.linalg.pinv(effects), simulator.size
        self._hold = demos.hold
        self._depth = rest.depth if rest else np.inf
        self._noise = CorrelatedNoise(normalizer, size)
        self._way, self._held = np.zeros((2, size), np.int64)
        self._time, self._arriving = np.zeros(size), np.zeros((size, self.output_size))
        self._shifts, self._turns = plan.shifts(simulator.observation, seen[0]), [Turn()] * size
        self._hand = simulator.observation[:, plan.hand.columns].copy()

    def new_state(self, size: int) -> np.ndarray:
        return np.zeros((size, self._simulator.spec.observation_size))

    def remember(
        self, state: np.ndarray, action: np.ndarray, observation: np.ndarray, first: np.ndarray
    ) -> np.ndarray:
        return observation

    def act(self, window: np.ndarray, rng: np.random.Generator | None) -> Choice:
        assert rng is not None
        ids = self._simulator.running()
        if not self._simulator.age[ids].any():
            apart = [length(self.plan.shifts(window, way.seen[0])).sum(1) for way in self._ways]
            self._way[ids], self._time[ids], self._held[ids] = np.argmin(apart, axis=0), 0, 0
            self._hand[ids] = window[:, self.plan.hand.columns]
            self._noise.restart(ids, np.full(len(ids), NOISE), rng)
        meant = np.array([self._wanted(each, seen) for each, seen in zip(ids, window)])
        if self._rest and (resting := self._held[ids] >= self._depth).any():
            meant[resting] = self._normalizer.encode(
                self._rest.action(self._arriving[ids[resting]])
            )
        return self._noise.choose(ids, meant, rng)

    def _wanted(self, simulation: int, observation: np.ndarray) -> np.ndarray:
        """The demonstrated action, and as much more as brings the hand onto its moved way."""
        way, hand, shifts = (
            self._ways[self._way[simulation]],
            self.plan.hand,
            self._shifts[simulation],
        )
        step = min(int(self._time[simulation]), way.last)
        goes_on = step < way.last - BEYOND * bool(self._held[simulation])
        ahead = way.is_ahead[step]
        shifts[ahead] = self.plan.shifts(observation[None], way.seen[step])[0, ahead]
        place = observation[hand.columns]
        faster = place - self._hand[simulation] - way.pace * way.velocity[step] * goes_on
        self._hand[simulation] = place
        error = way.aims[step] @ shifts - hand.keeps * (place - way.hand[step])
        error -= hand.coasts * faster
        if self.plan.turning:
            moved, turned = self._with_turning(simulation, observation, way, step)
            error = np.r_[error + moved, turned]
        wanted = way.actions[step] + error @ self._inverse
        low, high = self._normalizer.low, self._normalizer.high
        reach = np.nan_to_num(abs(2 * wanted - low - high) / (high - low)).max()
        if goes_on:
            self._time[simulation] += way.pace * max(SLOWEST, max(1, reach) ** -SLOWING)
        return wanted

    def _with_turning(
        self, simulation: int, observation: np.ndarray, way: Way, step: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """How much further the hand has to go for a turned object, and the wrist has to turn.

        Such a grip is never quite the demonstrator's. So near the goal it is the object that has to
        be on its way, and no longer the hand.
        """
        turning, hand, thing = self.plan.turning, self.plan.hand.columns, self.plan.objects[0]
        assert turning is not None
        shown, aims = way.seen[step], way.aims[step]
        if way.is_ahead[step, 1]:
            self._turns[simulation] = turning.turn(observation, shown, way.seen[: way.stops[0] + 1])
        grip, shown_now, now = (each[hand] - each[thing] for each in (way.held, shown, observation))
        turn = self._turns[simulation]
        planned = turn.grip(grip, aims[1], 1 - aims[0]) - grip
        moved = planned + aims[-1] * (now - shown_now - planned)
        return moved, turning.error(observation, shown, aims[1] * turn.angle)

    def following(self, steps: Iterator[Step]) -> Iterator[tuple[Step, np.ndarray]]:
        """Pass on its `steps` with the actions that it meant, and end each episode after a hold."""
        simulator, succeeded = self._simulator, np.zeros(self._simulator.size, bool)
        for step in steps:
            ids, succeeds = step.ids, self._signal.of_outcome(step.outcome)
            arrives = self._held[ids] < self._depth
            self._arriving[ids[arrives]] = step.choice.sample[arrives]
            self._held[ids] = (self._held[ids] + 1) * succeeds
            first = ids[succeeds & ~succeeded[ids] & (simulator.steps_left[ids] > 0)]
            simulator.steps_left[first] = np.minimum(
                self._hold, simulator.limit - simulator.age[first]
            )
            succeeded[first] = True
            yield step, step.choice.sample
