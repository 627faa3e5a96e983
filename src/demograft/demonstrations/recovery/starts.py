"""The state that an episode began in, by the best means that its file allows."""

from typing import NamedTuple

import numpy as np

from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.replaying import CLOSE, Recorded

STORED, SEED, FITTED, NONE = "stored", "seed", "fitted", "none"
SCENE_FITTED, POSE_FITTED = "stored pose, fitted scene", "stored scene, fitted pose"
REPLAYED_START = "reset and first action"
IN_WORDS = {
    STORED: "the first state is the file's own",
    SEED: "the first state comes from its seed",
    REPLAYED_START: "the first state is where the first action leads from a reset",
    FITTED: "the first state is fitted to the first observation",
    SCENE_FITTED: "the first pose is the file's own, and the scene is fitted to the observation",
    POSE_FITTED: "the scene is the file's own, and the first pose is fitted to the observation",
    NONE: "no true state was found, so they cannot be branched from",
}
# In mid-episode, MuJoCo's body positions are those of a substep ago, which no state gives exactly.
NEAR = 20 * CLOSE


class Start(NamedTuple):
    state: np.ndarray
    origin: str
    seed: int | None = None  # of a reset that gives the state

    def enter(self, env: Environment) -> None:
        """A seed also brings back the random numbers that the episode went on to draw."""
        env.begin(None if self.origin == SEED else self.state, self.seed or 0)


def find_start(
    env: Environment,
    fitter: Fitter,
    observation: np.ndarray,
    stored: np.ndarray,
    seed: int | None,
    is_reset: bool = True,
) -> Start:
    """Each candidate is verified against the first `observation`, where the environment can be
    observed. `stored` is NaN where the file has no value."""
    known = np.isfinite(stored)
    needs_seed = env.task.layout.is_foreign or env.is_random
    if seed is None and is_reset and needs_seed and not known.any():
        seed = _matching_seed(env, observation)
    merged = np.where(
        known,
        stored,
        (fitter.guesses(observation, True) if is_reset else fitter.nearest(observation))[0],
    )
    has_motion = known[fitter.motion].any() if fitter.motion.any() else known.any()
    has_scene = known[fitter.scene & fitter.free if env.observes else fitter.scene].all()
    misfit = fitter.misfit(env.observe(merged), observation) if env.observes and known.any() else 0
    by_seed = seed is not None and fitter.misfit(env.reset(seed), observation) <= CLOSE
    if known.all() and misfit <= NEAR:
        is_same = by_seed and np.allclose(env.save()[env.moved], merged[env.moved], atol=1e-6)
        return Start(merged, STORED, seed if is_same else None)
    if by_seed:
        return Start(env.save(), SEED, seed)
    if has_motion and has_scene and misfit <= CLOSE:
        return Start(merged, STORED)
    if has_motion:
        state, left = fitter.fit(merged, observation, known & ~fitter.scene)
        if has_scene and misfit <= min(NEAR, 2 * left):
            return Start(merged, STORED)
        if left <= NEAR:
            return Start(state, SCENE_FITTED if fitter.scene.any() else STORED)
    if known[fitter.scene].any():
        state, left = fitter.fit(merged, observation, known & fitter.scene)
        if left <= CLOSE:
            return Start(state, POSE_FITTED)
    state, left = fitter.from_nothing(observation, resets_only=is_reset)
    return Start(state, FITTED if left <= NEAR else NONE)


def _matching_seed(env: Environment, observation: np.ndarray) -> int | None:
    """The seed that gives this first observation. It brings back what no fit can. Where seeds
    share observations, a match may be chance."""
    seen = env.first_observations
    seeds = np.flatnonzero(np.isclose(seen, observation, rtol=2e-7, atol=1e-7).all(axis=1))
    is_telling = len(seeds) == 1 and len(np.unique(seen, axis=0)) == len(seen)
    return int(seeds[0]) if is_telling else None


def confirmed(env: Environment, fitter: Fitter, start: Start, first: Recorded) -> Start:
    """A reset's observation may be stale, as where it moves an object after MuJoCo's last pass. A
    fit to it then fails the `first` step, which the unfitted guess takes as recorded."""

    def steps_right(state: np.ndarray) -> bool:
        env.begin(state)
        seen = env.step(first.action[0]).observation
        return fitter.misfit(seen, first.next_observation[0]) <= CLOSE

    if start.origin not in (FITTED, NONE) or (start.origin == FITTED and steps_right(start.state)):
        return start
    guess = fitter.guesses(first.observation[0], resets_only=True)[0]
    return Start(guess, FITTED) if steps_right(guess) else start


def as_seed(value: object) -> int | None:
    """A file's seed as a whole number, if it is one. It may be text, or a float."""
    try:
        text = (value.decode() if isinstance(value, bytes) else str(value)).strip()
        seed = int(text) if text.isdecimal() else float(text.replace(",", "."))
        return int(seed) if seed == int(seed) and 0 <= seed < 2**128 else None
    except (ValueError, OverflowError):
        return None
