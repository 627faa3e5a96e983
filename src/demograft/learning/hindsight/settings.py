"""The keys of hindsight replay: how steps are relabelled, and how a goal is rewarded."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from demograft.base.schedule import Schedule
from demograft.base.settings import Positive, Share, Weight
from demograft.learning.settings import FUNCTION, Part, Requirements

INPUT_CLIP = 5.0  # in standard deviations
# The least standard deviation of an input. An object's height hardly varies before it is lifted.
LEAST_STD = 0.01
NORMS = {"l1": 1, "l2": 2}
Strategy = Literal["future", "final", "episode", "none"]
GoalRewardForm = Literal["environment", "threshold", "weighted"]


class StrategySettings(Part):
    """Hindsight relabelling."""

    strategy: Strategy = "future"  # which steps of the episode can give the new goal
    replay_k: Annotated[float, Field(gt=0, le=1e6)] = 4  # relabelled rows for each other row
    relative_goals: bool = False  # the policy sees the goal minus what is achieved

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "replay_k", self.strategy != "none", "a strategy other than none"

    @property
    def draws_goal_first(self) -> bool:
        return False

    def goal_inputs(self, clipped: bool = True) -> dict[str, Any]:
        """Return the arguments of `Policy.new` that say how goals enter the network."""
        clip = {"observation_clip": INPUT_CLIP} if clipped else {}
        return {"relative_goal": self.relative_goals, **clip}


class RelabelSettings(StrategySettings):
    """Hindsight relabelling of single steps."""

    goal_first: bool = False  # draw the goal's step first, and then a step before it

    @property
    def draws_goal_first(self) -> bool:
        return self.goal_first

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "goal_first", self.strategy == "future", "strategy: future"


class GoalSettings(RelabelSettings):
    """How a goal is rewarded, at a distance d from it."""

    # The task's own reward, −1[d > threshold], or goal_weight·1[d < terminal_eps] −
    # distance_weight·d.
    goal_reward: GoalRewardForm = "environment"
    goal_weight: Weight = 1.0  # the weight of the reward, or under `weighted` of a success
    threshold: Schedule = [[0, 0.05]]  # the d that counts as reached, or [step, d] pairs
    terminal_eps: Positive = 0.05  # the same under `weighted`, where it ends the episode
    distance_weight: Weight = 0.0  # the cost of d under `weighted`
    distance: str = "l2"  # how d is measured: l1, l2 or module:function
    feasible_only: bool = False  # a goal that is not feasible is never reached
    with_termination: bool = True  # if not, a relabelled goal has to be met exactly
    # The share of drawn steps that are made to rest at their goal.
    zero_action_probability: Share = 0.0
    nearby_probability: Share = 0.0  # the share of relabelled goals that are moved a little
    perturb_scale: Positive = 0.05  # σ of that move
    perturb_to_feasible: bool = False  # move it to anywhere in the maze's cell instead

    @field_validator("distance")
    @classmethod
    def _named(cls, name: str) -> str:
        if name.lower() not in NORMS and not FUNCTION.fullmatch(name):
            raise ValueError("should be l1, l2 or module:function")
        return name if ":" in name else name.lower()

    def modules(self) -> dict[str, str]:
        return super().modules() | ({} if self.distance in NORMS else {"distance": self.distance})

    def requirements(self) -> Requirements:
        yield from super().requirements()
        form, relabels = self.goal_reward, self.strategy != "none"
        yield "threshold", form == "threshold", "goal_reward: threshold"
        weighted = "terminal_eps distance_weight with_termination"
        yield weighted, form == "weighted", "goal_reward: weighted"
        yield "distance feasible_only", form != "environment", "goal_reward: threshold or weighted"
        yield "nearby_probability with_termination", relabels, "a strategy other than none"
        yield "perturb_scale perturb_to_feasible", self.nearby_probability > 0, "nearby_probability"
        yield "perturb_scale", not self.perturb_to_feasible, "perturb_to_feasible: false"
