"""The settings that the off-policy learners share."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import Count, Positive, Share, Widths
from demograft.gait.reference import ReferenceFile
from demograft.gait.rewards import DEFAULT, RewardNames
from demograft.gait.walker import has_gait
from demograft.learning.settings import BatchSize, LearnerSettings
from demograft.learning.weights import WeightSettings
from demograft.policies.encoders import Encoder, EncoderKind, EncoderSize, SeqLen
from demograft.policies.policy import Policy
from demograft.simulation.task import Task

Steps = Annotated[int, Field(ge=0, le=10**12)]
FEWEST_UPDATES = 20_000


class OffPolicySettings(WeightSettings, LearnerSettings):
    steps: Count = 800_000  # rounded down to a multiple of `simulations`
    simulations: BatchSize = 32
    update_ratio: Annotated[float, Field(gt=0, le=1000)] | None = None  # updates for each step
    warmup_steps: Steps | None = None  # of random actions and no updates; filled rows count
    random_actions: Share = 0.0  # of the steps after that
    episode_steps: Count | None = None  # where training's episodes are cut, and bootstrapped
    buffer_size: Count = 1_000_000
    fill_steps: Steps = 100_000  # the most rows taken from demonstrations and augmentations
    batch_size: BatchSize = 128
    critic_hidden: Widths = [128, 128]
    learning_rate: Positive = 2e-3  # this and the critic's fall linearly to 0
    critic_learning_rate: Positive = 2e-3
    precision: Literal["auto", "bfloat16", "float32"] = "auto"  # of the hidden layers, in updates
    # More repay only for wide networks. They round differently, so this is apart from `workers`.
    update_threads: Annotated[int, Field(ge=1, le=256)] = 1
    gamma: Share = 0.99
    n_step: Annotated[int, Field(ge=1, le=100)] = 3  # rewards in a target, before it bootstraps
    target_rate: Share = 0.03  # τ
    policy_delay: Count = 2  # critic updates for each of the actor and the targets

    rewards: RewardNames = [DEFAULT]
    reward_offset: float = 0.0  # added to each training reward
    reward_scale: Positive = 0.1  # of the rewards as the critics learn them
    gait_reference: ReferenceFile = None

    encoder: EncoderKind = "mlp"
    seq_len: SeqLen | None = None  # observations in a window; None: 1 for mlp, and otherwise 2
    encoder_size: EncoderSize = 32
    impedance: bool = False
    max_stiffness: Positive = 2.0  # for a radian, where the torque's bounds are ±1
    max_damping: Positive = 0.1  # for a radian a second

    value_bias_states: Annotated[int, Field(ge=0, le=10_000)] = 0  # tried at each curve point

    @property
    def ratio(self) -> float:
        """By default one update for eight steps, and up to one for each in a short run."""
        return self.update_ratio or min(1.0, max(0.125, FEWEST_UPDATES / self.steps))

    @property
    def warmup(self) -> int:
        return min(10_000, self.steps // 10) if self.warmup_steps is None else self.warmup_steps

    @property
    def window(self) -> Encoder:
        seq_len = self.seq_len or (1 if self.encoder == "mlp" else 2)
        return Encoder(kind=self.encoder, seq_len=seq_len, size=self.encoder_size)

    @property
    def gait_terms(self) -> list[str]:
        return [name for name in self.rewards if name != DEFAULT]

    @property
    def log_std(self) -> float:
        """Of a new policy."""
        raise NotImplementedError

    @property
    def separate_rewards(self) -> int:
        """How many there are, each with critics of its own."""
        return 1

    @property
    def updates_together(self) -> int:
        """Updates come in multiples of this."""
        return 1

    def longest_episode(self, task: Task) -> int:
        limit = task.spec.step_limit
        return min(limit, self.episode_steps or limit, self.steps // self.simulations + 1)

    def architecture(self) -> dict[str, Any]:
        """Of a new policy."""
        return {"activation": "relu", "encoder": self.window}

    @classmethod
    def fixed_by(cls, policy: Policy) -> dict[str, Any]:
        layers, encoder = policy.architecture.hidden, policy.architecture.encoder
        window = {"encoder": encoder.kind, "seq_len": encoder.seq_len, "encoder_size": encoder.size}
        return {"hidden": layers, "impedance": False, **window}

    def take_up(self, policy: Policy, where: str = "") -> None:
        own, due = policy.architecture, self.architecture()
        if own.context:
            raise DemograftError(f"{where}policy: has a context, and cannot be continued.")
        if own.bounding != due["bounding"] or own.impedance:
            makers = "sac" if due["bounding"] == "tanh" else "td3, atd3, goal_bc or DDPG"
            raise DemograftError(
                f"{where}policy: bounds its actions in another way than this algorithm, or has "
                f"impedance actions. Give one made by {makers}, or leave it out."
            )
        if not due["state_dependent_std"]:
            policy.set_log_std(self.log_std)

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.encoder != "mlp" and self.seq_len == 1:
            raise ValueError(f"seq_len: {self.encoder} reads a sequence, so give at least 2")
        if self.buffer_size < self.simulations:
            raise ValueError("buffer_size: must be at least simulations")
        if self.gait_reference and "human_likeness" not in self.rewards:
            raise ValueError("gait_reference: only human_likeness reads it, so add that to rewards")
        if self.value_bias_states and not self.curve_points:
            raise ValueError("value_bias_states: is measured at curve points, so set curve_points")
        if self.value_bias_states and self.variants:
            raise ValueError(
                "value_bias_states: is measured on one dynamics, so leave out variants"
            )
        return self

    def require_suited(self, task: Task, where: str = "") -> None:
        env = task.spec.env
        if self.gait_terms and not has_gait(task):
            raise DemograftError(
                f"{where}rewards: {self.gait_terms[0]} needs Walker2d's own model, and this is "
                f"{env}. Leave it out."
            )
        if self.impedance and not task.robot:
            raise DemograftError(
                f"{where}impedance: needs a built-in robot, whose joint readings are known, and "
                f"{env} is none. Leave it out."
            )
        if self.value_bias_states and not task.state_widths:
            raise DemograftError(
                f"{where}value_bias_states: {env} cannot restore a state. Leave it out, or give "
                "the environment the two methods for that."
            )
