"""Finding a state that gives an observation.

Entries that the observation shows outright are copied from it. The rest are fitted by damped
Gauss-Newton steps from a guess, which leave alone whatever the observation does not depend on.
"""

from contextlib import suppress

import numpy as np

from demograft.demonstrations.recovery.environment import Environment
from demograft.simulation.snapshots.mujoco_fields import NO_SCENE

ITERATIONS, GUESSES = 20, 3
DAMPING = 1e-4
LEAST_MOVE = 1e-3  # by resets, below which an entry is only stirred as the scene settles
# Where a change can be explained either way, as a ball's place is by its body's position and by
# its joints, the entries that resets move are this many times readier to take it.
SCENE_WEIGHT = 30.0


class Fitter:
    def __init__(self, env: Environment, tolerance: np.ndarray) -> None:
        """A fit ends when every observation column is within its `tolerance`."""
        self._env, self._tolerance = env, tolerance
        # An episode's last state is left out, as it may be one that has terminated.
        states = np.vstack([env.resets[0], *(each.states[:-1] for each in env.clean_episodes)])
        seen = np.vstack([env.resets[1], *(each.observations[:-1] for each in env.clean_episodes)])
        self._pool = states, seen
        self._scale = seen.std(axis=0) + 1e-3
        varies = np.ptp(states, axis=0) > 0
        self._whole = varies & (states % 1 == 0).all(axis=0)
        self.motion = np.zeros(env.size, bool)  # the entries that steps change, where that is known
        for name in env.columns.keys() & {"qpos", "qvel"}:
            self.motion[env.columns[name]] = True
        # The entries that resets move, and that no step changes.
        still = [np.ptp(each.states, axis=0) == 0 for each in env.clean_episodes]
        self.scene = env.moved & ~self.motion & np.all(still, axis=0)
        self._copies = _copies(states, seen, varies)
        # Some entries show only at a reset, such as a note of where an object began.
        self._first_copies = _copies(*env.resets, np.ptp(env.resets[0], axis=0) > 0)
        self._first_sums = _sums(*env.resets)
        free = (varies | env.moved | self.motion) & np.isfinite(states).all(axis=0)
        self.free = free & self._observed(free) if env.observes else free & False
        # The entries that differ between resets, and that no first observation shows.
        self.hidden = ~self.free & (np.ptp(env.resets[0], axis=0) > LEAST_MOVE)
        for name in env.parts.keys() & {f"data.{each}" for each in NO_SCENE}:
            self.hidden[env.parts[name]] = False
        for shown, *_ in (self._copies, self._first_copies, self._first_sums):
            self.hidden[shown] = False

    def _observed(self, free: np.ndarray) -> np.ndarray:
        """Which entries change the observation, at a reset or later in an episode."""
        entries, found = np.flatnonzero(free), np.zeros(len(free), bool)
        for state in (self._pool[0][0], self._pool[0][-1]):
            found[entries] |= self._jacobian(state, entries).any(axis=0)
        return found

    def misfit(self, seen: np.ndarray, observation: np.ndarray) -> float:
        """The largest difference, in tolerances. Up to 1, the two count as the same."""
        return float(np.max(np.abs(seen - observation) / self.allowed(observation)))

    def allowed(self, observation: np.ndarray) -> np.ndarray:
        return np.asarray(self._tolerance + 2e-5 * np.abs(observation))

    def nearest(self, observation: np.ndarray, resets_only: bool = True) -> np.ndarray:
        """The known states whose observations are nearest, the nearest first."""
        states, seen = self._env.resets if resets_only else self._pool
        order = np.argsort(np.abs((seen - observation) / self._scale).sum(axis=1), kind="stable")
        return np.asarray(states[order[:GUESSES]])

    def guesses(self, observation: np.ndarray, resets_only: bool) -> np.ndarray:
        """The `nearest` states, with what the observation shows if it is an episode's first."""
        guesses, (entries, columns, slopes, offsets) = (
            self.nearest(observation, resets_only),
            self._first_copies,
        )
        if resets_only:
            guesses[:, self._first_sums[0]] = np.append(observation, 1) @ self._first_sums[1]
            guesses[:, entries] = slopes * observation[columns] + offsets
            guesses[:, self._whole] = guesses[:, self._whole].round()
        return guesses

    def from_nothing(self, observation: np.ndarray, resets_only: bool) -> tuple[np.ndarray, float]:
        """The best state from several guesses, and its misfit."""
        fits = []
        for guess in self.guesses(observation, resets_only):
            fits.append(self.fit(guess, observation))
            if fits[-1][1] <= 1 or not self._env.observes:
                break
        return min(fits, key=lambda fit: fit[1])

    def fit(
        self, guess: np.ndarray, observation: np.ndarray, fixed: np.ndarray | None = None
    ) -> tuple[np.ndarray, float]:
        """A state near `guess`, with the same `fixed` entries, and its misfit. An environment
        that cannot be observed without a step leaves the misfit unknown, and it is given as 0."""
        state = guess.copy()
        adjustable = np.ones(len(state), bool) if fixed is None else ~fixed
        entries, columns, slopes, offsets = (
            each[adjustable[self._copies[0]]] for each in self._copies
        )
        state[entries] = slopes * observation[columns] + offsets
        state[self._whole] = state[self._whole].round()
        if not self._env.observes:
            return state, 0.0
        adjustable[entries] = False
        entries = np.flatnonzero(self.free & adjustable)
        weights = np.where(self._env.moved[entries], 1.0, 1 / SCENE_WEIGHT)
        seen = self._env.observe(state)
        for _ in range(ITERATIONS if len(entries) else 0):
            if self.misfit(seen, observation) <= 0.02:
                break
            jacobian = self._jacobian(state, entries, seen) * weights
            system = jacobian.T @ jacobian + DAMPING**2 * np.eye(len(entries))
            step = weights * np.linalg.solve(system, jacobian.T @ (observation - seen))
            before = np.linalg.norm(seen - observation)
            state, seen = self._line_search(state, seen, entries, step, observation)
            if np.linalg.norm(seen - observation) > 0.9 * before:
                break
        return state, self.misfit(seen, observation)

    def _line_search(
        self,
        state: np.ndarray,
        seen: np.ndarray,
        entries: np.ndarray,
        step: np.ndarray,
        observation: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        for share in (1, 0.5, 0.1):
            tried = state.copy()
            tried[entries] += share * step
            tried[self._whole] = tried[self._whole].round()
            found = self._try(tried)
            if np.linalg.norm(found - observation) < np.linalg.norm(seen - observation):
                return tried, found
        return state, seen

    def _jacobian(
        self, state: np.ndarray, entries: np.ndarray, seen: np.ndarray | None = None
    ) -> np.ndarray:
        seen = self._env.observe(state) if seen is None else seen
        jacobian = np.zeros((len(seen), len(entries)))
        for place, entry in enumerate(entries):
            moved = state.copy()
            # The step must be large enough to show in an observation of float32.
            size = 1.0 if self._whole[entry] else 1e-4 * (1 + abs(state[entry]))
            moved[entry] += size
            jacobian[:, place] = (self._try(moved) - seen) / size
        return np.nan_to_num(jacobian, nan=0, posinf=0, neginf=0)

    def _try(self, state: np.ndarray) -> np.ndarray:
        """A made-up state may be one that the environment's code cannot handle."""
        with suppress(Exception):
            return self._env.observe(state)
        return np.full(len(self._scale), np.nan)


def _sums(states: np.ndarray, seen: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The state entries that are a weighted sum of observation columns and of 1, such as a goal
    that is observed as an offset, and their weights."""
    entries = np.flatnonzero(np.ptp(states, axis=0) > LEAST_MOVE)
    own, columns = states[:, entries], np.column_stack([seen, np.ones(len(seen))])
    weights, _, rank, _ = np.linalg.lstsq(columns, own, rcond=1e-6)
    fits = (np.abs(columns @ weights - own) <= 1e-4 * own.std(axis=0)).all(axis=0)
    fits &= 2 * rank <= len(np.unique(seen, axis=0))  # or else anything would fit
    return entries[fits], weights[:, fits]


def _copies(states: np.ndarray, seen: np.ndarray, varies: np.ndarray) -> tuple[np.ndarray, ...]:
    """The state entries that are a line of one observation column: each with that column, the
    line's slope and its offset."""
    entries = np.flatnonzero(varies & np.isfinite(states).all(axis=0))
    columns = np.flatnonzero(np.ptp(seen, axis=0) > 0)
    if not (len(entries) and len(columns)):
        return (np.zeros(0, int),) * 4
    own, shown = states[:, entries], seen[:, columns]
    centred = [(each - each.mean(axis=0)) / each.std(axis=0) for each in (own, shown)]
    columns = columns[np.abs(centred[0].T @ centred[1]).argmax(axis=1)]
    shown = seen[:, columns]
    slopes = ((own - own.mean(0)) * (shown - shown.mean(0))).mean(axis=0) / shown.var(axis=0)
    offsets = own.mean(axis=0) - slopes * shown.mean(axis=0)
    same = np.isclose(own, shown, rtol=1e-6, atol=1e-7).all(axis=0)
    slopes[same], offsets[same] = 1, 0
    # Two values lie on a line in any case, and a small angle is nearly its own sine.
    many = np.array([len(np.unique(each)) > 2 for each in own.T])
    on_line = (np.abs(slopes * shown + offsets - own) <= 1e-6 * own.std(axis=0)).all(axis=0)
    kept = same | (many & on_line)
    return entries[kept], columns[kept], slopes[kept], offsets[kept]
