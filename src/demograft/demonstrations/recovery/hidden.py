"""Whether episodes depend on something that their file does not show, such as a hidden goal.

An episode is replayed from its start, and again with all that is unknown about the start taken from
other resets. What then differs is only a guess, unless the recording confirms it.
"""

from typing import NamedTuple

import numpy as np

from demograft.demonstrations.recovery.environment import Environment
from demograft.demonstrations.recovery.fitting import Fitter
from demograft.demonstrations.recovery.replaying import Recorded, replay
from demograft.demonstrations.recovery.starts import NONE, SEED, Start
from demograft.simulation.restoring.outcomes import OBSERVATION, REWARD, difference, loosely
from demograft.simulation.restoring.verification import in_random_play

OTHER_RESETS = 4


class Hidden(NamedTuple):
    """How much the unknown part of a start matters, in words, if it does."""

    exists: bool = False
    to_observations: str | None = None
    to_rewards: str | None = None  # or to success or termination


def guessed_at(
    env: Environment, fitter: Fitter, episode: Recorded, start: Start
) -> np.ndarray | None:
    """The entries of a start that are guesses, or None if a seed vouches for all of it. Where every
    reset looks alike, any seed gives the first observation, so recorded rewards must confirm it."""
    guessed = fitter.hidden & np.isnan(episode.stored[0])
    is_told = np.ptp(env.resets[1], axis=0).any() or np.isnan(episode.reward).all()
    if start.seed is None or (start.origin == SEED and not is_told):
        return np.asarray(guessed)
    guessed &= env.unseeded
    return guessed if guessed.any() else None


def find_hidden(env: Environment, fitter: Fitter, tried: list[tuple[Recorded, Start]]) -> Hidden:
    found = Hidden()
    for episode, start in tried:
        guessed = guessed_at(env, fitter, episode, start)
        if guessed is None:  # other episodes may lack such a seed
            guessed = fitter.hidden & np.isnan(episode.stored[0])
        if start.origin == NONE or not (guessed.any() or in_random_play(env.task).miss):
            continue
        runs = []
        for seed, other in enumerate([start.state, *env.resets[0][:OTHER_RESETS]]):
            env.begin(np.where(guessed, other, start.state), seed)
            env.reseed(0)
            runs.append(np.nan_to_num(replay(env, fitter, episode, np.inf).outcomes))
        others, own = np.vstack(runs[1:]), np.tile(runs[0], (OTHER_RESETS, 1))
        seen, paid = loosely(own), loosely(own)
        seen[:, REWARD:] = paid[:, OBSERVATION] = np.inf
        found = Hidden(
            True,
            found.to_observations or difference(others, own, seen),
            found.to_rewards or difference(others, own, paid),
        )
    return found
