"""Statistics over seeds, as Agarwal et al. (2021) recommend for few runs."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

from demograft.base.spec import family_of

RESAMPLES = 10_000
# The returns of D4RL's random and expert policies, which score 0 and 100.
D4RL = {
    "Hopper": (-20.27, 3234.3),
    "HalfCheetah": (-280.18, 12135.0),
    "Walker2d": (1.63, 4592.3),
    "Ant": (-325.6, 3879.7),
}


def iqm(returns: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean, less the best and the worst quarter (rounded down)."""
    return stats.trim_mean(returns, 0.25, axis=axis)


def interval(returns: np.ndarray) -> tuple[float, float] | None:
    """The 95% percentile bootstrap interval of the `iqm`. One seed has none."""
    if len(returns) < 2:
        return None
    found = stats.bootstrap(
        (np.sort(returns),), iqm, n_resamples=RESAMPLES, method="percentile", rng=0
    )
    return float(found.confidence_interval.low), float(found.confidence_interval.high)


def improvement(pairs: Sequence[tuple[np.ndarray, np.ndarray]]) -> float:
    """The chance that a seed of the first beats one of the second, over tasks. A tie is half."""
    return float(np.mean([(np.sign(a[:, None] - b).mean() + 1) / 2 for a, b in pairs]))


def d4rl_score(env: str, env_args: object, value: float) -> float | None:
    """None for a task that D4RL has no reference for, as any with changed arguments."""
    family = family_of(env)
    if env_args or family not in D4RL:
        return None
    random, expert = D4RL[family]
    return 100 * (value - random) / (expert - random)
