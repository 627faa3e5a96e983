"""Trying the plans in new scenes, and letting the best of them guide some episodes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.progress import log
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.guide.guide import Guide
from demograft.learning.guide.hand import WEAKLY_DRIVEN, Pushes, find_hands, push, push_steps
from demograft.learning.guide.plans import Plan, find_plans
from demograft.learning.guide.turning import find_turning
from demograft.learning.run import Run
from demograft.learning.starts import reset
from demograft.learning.success.episodes import Episode
from demograft.learning.success.normalizer import ActionNormalizer
from demograft.learning.success.offsets import Pair
from demograft.learning.success.rest import Rest
from demograft.learning.success.validation import SuccessValidation

MOST_AXES, MOST_COLUMNS = 3, 256
SHORTEST_PATH, TRIAL_EPISODES = 3, 8
RIGHT_POINTS, GOOD_ENOUGH = 0.25, 0.85  # shares of successes; the second ends the search
SELDOM, MOST_FAILED = 0.06, 6  # a share of successes, and the guides that may stay below it
# The share of its error that a guide means to make good in one push. A heavy arm swings with more.
GAINS = 1.0, 0.35
SUCCESSES, MOST_EPISODES = 64, 144
# With so many columns in its observation and action, a clone needs so many times as many of both.
# They are worth their steps if the guide succeeds this often.
WIDE_COLUMNS, PLENTY, RELIABLE = 48, 5, 0.5
MOST_STEPS = 0.5  # of the run's


class Guidance(NamedTuple):
    pairs: Sequence[Pair] = ()  # the points that the best plan brings together
    episodes: Sequence[Episode] = ()

    @property
    def rate(self) -> float:
        """The share of its episodes that end in success."""
        return sum(each.is_finished for each in self.episodes) / max(1, len(self.episodes))

    @property
    def is_plentiful(self) -> bool:
        return sum(each.is_finished for each in self.episodes) >= 2 * SUCCESSES


def find_guidance(
    run: Run,
    demos: SuccessfulDemos,
    validation: SuccessValidation,
    normalizer: ActionNormalizer,
    rest: Rest | None,
    resets: np.ndarray,
    guided: bool,
) -> Guidance:
    """`resets` are first observations. If it is not to be `guided`, the likeliest plan is taken."""
    simulator, spec = validation.simulator, run.task.spec
    axes = min(MOST_AXES, int((~spaces.discrete_columns(spec.actions)).sum()))
    typical = np.argsort(demos.lengths, kind="stable")[len(demos.ends) // 2]
    path = demos.rows["observation"][demos.paths[typical]].astype(np.float64)

    def has_steps(further: int = 0) -> bool:
        needed = further + TRIAL_EPISODES * (demos.patience + demos.hold)
        return run.simulator_steps + needed <= MOST_STEPS * validation.budget

    has_points = axes >= 2 and 2 * axes <= spec.observation_size <= MOST_COLUMNS
    if not (has_points and len(path) >= SHORTEST_PATH and has_steps(push_steps(normalizer))):
        return Guidance()
    pushes = push(run, simulator, normalizer)
    is_wide = spec.observation_size + spec.action_size >= WIDE_COLUMNS

    def try_out(plans: list[Plan]) -> dict[Guide, list[Episode]]:
        tried: dict[Guide, list[Episode]] = {}
        untried = [(k, gain) for p in plans for k in _turned(p, pushes, resets) for gain in GAINS]
        while plans and guided and has_steps() and not _is_enough(tried, bool(untried), is_wide):
            guide = max(tried, key=lambda each: _sure_rate(tried[each]), default=None)
            rate = _rate(tried[guide]) if guide else 0
            if guide and rate >= RIGHT_POINTS:  # Only the goal and the gain are still in question.
                untried = [each for each in untried if _same_points(each[0], guide.plan)]
            if not guide or (untried and rate < GOOD_ENOUGH):
                guide = Guide(*untried.pop(0), demos, normalizer, rest, simulator)
            reset(simulator, ids := np.arange(TRIAL_EPISODES), run.rng)
            simulator.steps_left[ids] = demos.patience
            played = validation.record(guide.following(validation.roll_out(guide, run.rng)))
            tried.setdefault(guide, []).extend(played)
        return tried

    hands, driven = find_hands(pushes, axes)
    tried = try_out(plans := find_plans(hands, driven, path, resets))
    if not any(map(_rate, tried.values())):
        # A heavy arm that its demonstrator hardly moved along one axis gets weak pushes along it,
        # and an object that a few pushes hit can seem driven.
        driven &= ~pushes.mostly_still()
        weaker, known = find_hands(pushes, axes, WEAKLY_DRIVEN)[0], [k.columns for k in hands]
        others = find_plans([k for k in weaker if k.columns not in known], driven, path, resets)
        if any(map(_rate, (further := try_out(others)).values())):
            plans, tried = others, further
    if not plans:
        return Guidance()
    if not tried:
        return Guidance(plans[0].pairs(path, resets))
    guide = max(tried, key=lambda each: _sure_rate(tried[each]))
    # A goal matters to the policy even where the way is better left as it is.
    is_shown = _rate(tried[guide]) >= RIGHT_POINTS
    plan = next(each for each in plans if _same_points(each, guide.plan) or not is_shown)
    guidance = Guidance(plan.pairs(path, resets), tried[guide])
    run.summary["guide"] = {"episodes": len(tried[guide]), "success": guidance.rate}
    log.info(
        "Moved into %d new scenes, the demonstrated way ends in success in %.0f%%.",
        len(tried[guide]), 100 * guidance.rate,
    )  # fmt: skip
    return guidance


def _turned(plan: Plan, pushes: Pushes, resets: np.ndarray) -> list[Plan]:
    """A round object needs no turning, so the plan without comes first."""
    turning = plan.objects and find_turning(pushes, plan.hand, plan.objects[0], resets)
    return [plan, plan._replace(turning=turning)] if turning else [plan]


def _is_enough(tried: dict[Guide, list[Episode]], has_untried: bool, is_wide: bool) -> bool:
    """A guide that seldom succeeds gets no further episodes."""
    if not tried:
        return False
    best, played = max(tried.values(), key=_sure_rate), sum(map(len, tried.values()))
    failed = sum(not each.plan.turning for each in tried)
    is_hopeless = _rate(best) < SELDOM and (not has_untried or failed >= MOST_FAILED)
    times = PLENTY if is_wide and _rate(best) >= RELIABLE else 1
    has_enough = played >= times * MOST_EPISODES or _rate(best) * len(best) >= times * SUCCESSES
    return is_hopeless or has_enough


def _same_points(plan: Plan, other: Plan) -> bool:
    return plan.hand is other.hand and plan.objects == other.objects


def _sure_rate(episodes: list[Episode]) -> float:
    """A guide that has been tried more keeps its lead over one that seems about as good."""
    return _rate(episodes) * (1 - 0.4 / np.sqrt(len(episodes)))


def _rate(episodes: list[Episode]) -> float:
    """Their share of successes, where one that does not last counts for half."""
    return float(np.mean([(each.succeeds.any() + 1.0 * each.is_finished) / 2 for each in episodes]))
