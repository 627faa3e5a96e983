"""The keys of the off-policy loop, and those of the samplers that it can draw batches with."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import BatchSize, Count, Positive, Share, Steps, Widths
from demograft.learning.curriculum.starts import CurriculumSettings
from demograft.learning.hindsight.settings import (
    GoalSettings,
    RelabelSettings,
    Strategy,
    StrategySettings,
)
from demograft.learning.inputs import INPUTS
from demograft.learning.networks.actor import CloningSettings
from demograft.learning.rewards.compose import GAIL, TASK, OnlineRewardSettings
from demograft.learning.rewards.gail import DiscriminatorSteps
from demograft.learning.settings import Objections, Precision, Requirements
from demograft.policies.encoders import Encoder, EncoderKind, EncoderSize, SeqLen
from demograft.policies.impedance import Impedance
from demograft.policies.policy import Policy
from demograft.simulation.goal_rules import GoalRules
from demograft.simulation.restoring.verification import missing_states, snapshot_fault
from demograft.simulation.task import Task

FEWEST_UPDATES = 20_000
UpdateRatio = Annotated[float, Field(gt=0, le=1000)] | None
DemoBatchSize = Annotated[int, Field(ge=0, le=65_536)]


class OffPolicySettings(
    CurriculumSettings, OnlineRewardSettings, CloningSettings, StrategySettings
):
    """The keys of the off-policy loop."""

    steps: Count = 800_000
    simulations: BatchSize = 32
    # Updates for each simulator step. Null is 0.125, or in a short run what gives 20,000, up to 1.
    update_ratio: UpdateRatio = None
    # Steps of random actions and no updates, less the filled rows. Null is a tenth, up to 10,000.
    warmup_steps: Steps | None = None
    random_actions: Share = 0.0  # the share of the later steps that are also random
    buffer_size: Count = 1_000_000  # the replay buffer's capacity
    fill_steps: Steps = 100_000  # the most rows taken from demonstrations and augmentations
    batch_size: BatchSize = 128  # rows in each update
    critic_hidden: Widths = [128, 128]  # the widths of each critic's layers
    learning_rate: Positive = 2e-3  # the actor's learning rate, which falls linearly to 0
    critic_learning_rate: Positive = 2e-3  # each critic's learning rate, which falls to 0
    # The type of the hidden layers in updates. `auto` is float32. With bfloat16, torch computes
    # them, and rounds by the CPU.
    precision: Precision = "auto"
    # Torch's threads, for bfloat16 and for recurrent or convolutional networks. More than one may
    # round differently.
    update_threads: Annotated[int, Field(ge=1, le=256)] = 1
    gamma: Share = 0.99  # the discount
    n_step: Annotated[int, Field(ge=1, le=100)] = 3  # rewards in a target, before it bootstraps
    target_rate: Share = 0.03  # τ, at which the target networks follow
    policy_delay: Count = 2  # critic updates for each update of the actor and the targets
    reward_scale: Positive = 0.1  # the critics learn the rewards multiplied by this
    discriminator_steps: DiscriminatorSteps = 1
    discriminator_batch_size: BatchSize = 128

    strategy: Strategy = "none"
    priority: Literal["uniform", "td_error"] = "uniform"  # how stored steps are drawn
    demo_batch_size: DemoBatchSize = 0  # demonstration rows that are added to each batch

    @property
    def torch_device(self) -> str | None:
        return self.device if self.precision == "bfloat16" else super().torch_device

    @property
    def ratio(self) -> float:
        """By default there is one update for eight steps, and up to one a step in a short run."""
        return self.update_ratio or min(1.0, max(0.125, FEWEST_UPDATES / self.steps))

    @property
    def warmup(self) -> int:
        return min(10_000, self.steps // 10) if self.warmup_steps is None else self.warmup_steps

    @property
    def separate_rewards(self) -> int:
        """The number of rewards that have critics of their own."""
        return 1

    @property
    def bias_states(self) -> int:
        """The number of states that the value-bias diagnostic tries at each curve point."""
        return 0

    @property
    def hindsight(self) -> bool:
        """Whether rewards are computed from the goals as the steps are drawn."""
        return self.strategy != "none"

    @property
    def whole_episodes(self) -> bool:
        """Whether an episode enters the replay buffer only once it has ended."""
        return self.hindsight

    @property
    def demos_apart(self) -> bool:
        """Whether the demonstrations have a buffer of their own, and stay out of the agent's."""
        return self.demo_batch_size > 0 or GAIL in self.terms

    def longest_episode(self, task: Task) -> int:
        return min(self.episode_limit(task), self.steps // self.simulations + 1)

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        """Return the arguments of `Policy.new`. Each algorithm adds those of its action heads."""
        layers = {"hidden": self.hidden, "activation": "relu"}
        return layers | self.goal_inputs(clipped=self.hindsight)

    @model_validator(mode="after")
    def _buffer_fits(self) -> Self:
        if self.buffer_size < self.simulations:
            raise ValueError("buffer_size: must be at least simulations")
        return self

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "clone_weight", self.demo_batch_size > 0, "a demo_batch_size"
        yield "demo_batch_size", self.fill_steps > 0 or not self.demo_batch_size, "fill_steps"

    def demo_keys(self) -> list[str]:
        asked = self.demo_batch_size > 0 and self.is_set("demo_batch_size")
        return super().demo_keys() + ["demo_batch_size"] * asked

    def inputs_read(self) -> set[str]:
        return set(INPUTS) if self.fill_steps else super().inputs_read()

    def reads_stored_rewards(self) -> bool:
        return self.fill_steps > 0 and TASK in self.terms and not self.hindsight

    @property
    def goal_settings(self) -> tuple[GoalSettings, str | None]:
        """How a relabelled goal is rewarded, and whose keys those are if not this learner's."""
        return GoalSettings(), "her's "

    def require_suited(self, task: Task, where: str = "") -> None:
        goals, owner = self.goal_settings
        if self.hindsight and goals.goal_reward == "environment":
            GoalRules(task).require_true_reward(owner or where)
        super().require_suited(task, where)


class SingleStepSettings(RelabelSettings, OffPolicySettings):
    """The keys of a learner that draws single steps, where `context_sac` draws whole episodes."""

    strategy: Strategy = "none"
    encoder: EncoderKind = "mlp"  # the network that reads a window of observations
    seq_len: SeqLen | None = None  # observations in a window; null: 1 for mlp, and otherwise 2
    encoder_size: EncoderSize = 32  # the width of the gru or cnn

    @property
    def torch_device(self) -> str | None:
        return super().torch_device if self.encoder == "mlp" else self.device

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        seq_len = self.seq_len or (1 if self.encoder == "mlp" else 2)
        encoder = Encoder(kind=self.encoder, seq_len=seq_len, size=self.encoder_size)
        return super().architecture(task) | {"encoder": encoder}

    def requirements(self) -> Requirements:
        yield from super().requirements()
        yield "goal_first", self.priority != "td_error", "a priority other than td_error"
        is_sequence = self.encoder == "mlp" or self.seq_len != 1
        yield "seq_len", is_sequence, f"to be at least 2, since {self.encoder} reads a sequence"

    @classmethod
    def parse_continuing(cls, values: dict[str, Any], policy: Policy, where: str) -> Self:
        own = policy.architecture
        fixed = {"hidden": own.hidden, "relative_goals": own.relative_goal}
        fixed |= {"encoder": own.encoder.kind, "encoder_size": own.encoder.size}
        settings = cls.parse_with(fixed | {"seq_len": own.encoder.seq_len}, values, where)
        due = settings.architecture()
        if own.context:
            raise DemograftError(f"{where}policy: no run that has a context can be continued.")
        if own.bounding != due["bounding"] or own.impedance:
            makers = "sac" if due["bounding"] == "tanh" else "td3, atd3, goal_bc or DDPG"
            raise DemograftError(
                f"{where}policy: bounds its actions in another way than this algorithm, or has "
                f"impedance actions. Give one made by {makers}, or leave it out."
            )
        if not due["state_dependent_std"]:
            policy.set_log_std(due["log_std"])
        return settings


class RobotSettings(SingleStepSettings):
    """Impedance actions and the value-bias diagnostic."""

    impedance: bool = False  # the policy gives each joint a stiffness, a damping and a target
    max_stiffness: Positive = 2.0  # the highest stiffness, for a radian and torques of ±1
    max_damping: Positive = 0.1  # the highest damping, for a radian a second
    # Replayed states whose value is compared with their true return at each curve point.
    value_bias_states: Annotated[int, Field(ge=0, le=10_000)] = 0

    @property
    def bias_states(self) -> int:
        return self.value_bias_states

    def architecture(self, task: Task | None = None) -> dict[str, Any]:
        form = super().architecture(task)
        if self.impedance and task and task.joints:
            form["impedance"] = Impedance.of(task.joints, self.max_stiffness, self.max_damping)
        return form

    def requirements(self) -> Requirements:
        yield from super().requirements()
        measured = self.curve_points > 0 and not self.variants
        yield "value_bias_states", not self.hindsight, "strategy: none"
        yield "value_bias_states", measured, "curve_points above 0, and no variants"

    def objections(self, task: Task) -> Objections:
        yield from super().objections(task)
        if self.impedance and not task.joints:
            yield "impedance", f"needs a built-in robot's joints, and {task.spec.env} is none"
        if self.value_bias_states and (fault := missing_states(task) or snapshot_fault(task)):
            yield "value_bias_states", f"needs whole snapshots. {fault.removesuffix('.')}"

    @classmethod
    def parse_continuing(cls, values: dict[str, Any], policy: Policy, where: str) -> Self:
        if values.get("impedance"):
            raise DemograftError(f"{where}impedance: the policy has False. Leave it out.")
        return super().parse_continuing(values, policy, where)
