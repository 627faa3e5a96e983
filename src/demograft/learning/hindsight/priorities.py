"""Which stored steps are drawn: any alike, or by energy, TD error or mutual information."""

from collections.abc import Callable

import numpy as np

from demograft.learning.replay import Transitions

GRAVITY, MOST_GAIN = 9.81, 0.5  # the energy that one step can count for
ENERGY_FLOOR = 0.01  # so that an episode in which nothing moved is still drawn
EXPONENT, LEAST_ERROR, FIRST_BETA = 0.6, 1e-6, 0.4

StepScore = Callable[[Transitions], np.ndarray]


class SumTree:
    """Draws places in proportion to their values. Each node is the sum of the two below it."""

    def __init__(self, size: int) -> None:
        self._depth = max(1, (size - 1).bit_length())
        self.nodes = np.zeros(2 << self._depth)
        self.values = self.nodes[1 << self._depth :]

    def set(self, places: np.ndarray, values: np.ndarray) -> None:
        self.values[places], nodes = values, places + (1 << self._depth)
        for _ in range(self._depth):
            nodes = nodes >> 1
            self.nodes[nodes] = self.nodes[2 * nodes] + self.nodes[2 * nodes + 1]

    def draw(self, rng: np.random.Generator, size: int) -> np.ndarray:
        mass, nodes = rng.random(size) * self.nodes[1], np.ones(size, np.int64)
        for _ in range(self._depth):
            left = self.nodes[2 * nodes]
            right = (mass >= left) & (self.nodes[2 * nodes + 1] > 0)  # whatever the rounding
            mass, nodes = mass - left * right, 2 * nodes + right
        return nodes - (1 << self._depth)


class Uniform:
    learns = False  # from the TD errors

    def store(self, slots: np.ndarray, rows: Transitions, episode: np.ndarray) -> None:
        """Take in new `rows`, with the number of each one's `episode` among them."""

    def draw(self, rng: np.random.Generator, held: int, size: int) -> np.ndarray:
        return rng.integers(held, size=size)

    def weights(self, slots: np.ndarray, progress: float) -> np.ndarray | None:
        """For the loss of one batch, when the run has got this far from 0 to 1."""
        return None

    def learn(self, slots: np.ndarray, errors: np.ndarray) -> None: ...

    def memory(self) -> dict[str, np.ndarray]:
        return {}


class Proportional(Uniform):
    def __init__(self, capacity: int) -> None:
        self.tree = SumTree(capacity)

    def draw(self, rng: np.random.Generator, held: int, size: int) -> np.ndarray:
        return self.tree.draw(rng, size)

    def memory(self) -> dict[str, np.ndarray]:
        return {"priorities": self.tree.nodes}


class Energy(Proportional):
    """An episode is drawn by the energy that its object gained (Zhao and Tresp, 2018)."""

    def __init__(self, capacity: int, position: np.ndarray, angles: np.ndarray, dt: float) -> None:
        super().__init__(capacity)
        self._position, self._angles, self._dt = position, angles, dt  # columns of a window

    def store(self, slots: np.ndarray, rows: Transitions, episode: np.ndarray) -> None:
        change = rows.next_observation.astype(np.float64) - rows.observation
        moved, turned = change[:, self._position], change[:, self._angles]
        turned = (turned + np.pi) % (2 * np.pi) - np.pi
        kinetic = 0.5 * np.square(np.hstack([moved, turned]) / self._dt).sum(axis=1)
        before = np.roll(kinetic, 1) * (np.diff(episode, prepend=-1) == 0)
        lifted = GRAVITY * moved[:, 2] if moved.shape[1] == 3 else 0
        gained = np.bincount(episode, (lifted + kinetic - before).clip(0, MOST_GAIN))
        self.tree.set(slots, (gained + ENERGY_FLOOR)[episode] / np.bincount(episode)[episode])


class TDError(Proportional):
    """Prioritised replay (Schaul et al., 2016)."""

    learns = True

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._highest = np.ones(())

    def store(self, slots: np.ndarray, rows: Transitions, episode: np.ndarray) -> None:
        self.tree.set(slots, self._highest)

    def weights(self, slots: np.ndarray, progress: float) -> np.ndarray:
        """(NP)^−β over the batch's highest."""
        priority = self.tree.values[slots]
        return (priority.min() / priority) ** (FIRST_BETA + (1 - FIRST_BETA) * progress)

    def learn(self, slots: np.ndarray, errors: np.ndarray) -> None:
        self.tree.set(slots, priority := (errors.astype(np.float64) + LEAST_ERROR) ** EXPONENT)
        np.maximum(self._highest, priority.max(), out=self._highest)

    def memory(self) -> dict[str, np.ndarray]:
        return super().memory() | {"highest_priority": self._highest}


class Ranked(Uniform):
    """An episode is drawn in proportion to its rank, by the sum of its steps' `score`."""

    def __init__(self, capacity: int, score: StepScore) -> None:
        self._score, self._totals = score, np.zeros(capacity)

    def store(self, slots: np.ndarray, rows: Transitions, episode: np.ndarray) -> None:
        self._totals[slots] = np.bincount(episode, self._score(rows))[episode]

    def draw(self, rng: np.random.Generator, held: int, size: int) -> np.ndarray:
        """The higher of two has rank r with a chance of (2r − 1) / n², and needs no sort."""
        first, second = rng.integers(held, size=(2, size))
        return np.where(self._totals[first] >= self._totals[second], first, second)

    def memory(self) -> dict[str, np.ndarray]:
        return {"priorities": self._totals}
