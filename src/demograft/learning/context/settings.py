"""The settings of `context_sac`."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from demograft.base.settings import Count, Positive, Share
from demograft.learning.off_policy.sac import SACSettings
from demograft.policies.context import Context
from demograft.policies.encoders import EncoderSize
from demograft.policies.policy import Policy

Mode = Literal["tesac", "ccm", "satesac", "saccm"]
# Of the off-policy settings, those that mean nothing to a learner with a context.
UNUSED = (
    "encoder", "seq_len", "encoder_size", "impedance", "max_stiffness", "max_damping", "rewards",
    "value_bias_states", "fill_steps", "weight_floor", "filtered", "distinct",
)  # fmt: skip


class ContextSACSettings(SACSettings):
    mode: Mode = "saccm"
    episode_steps: Count | None = 200
    context_size: EncoderSize = 6
    context_memory: EncoderSize = 128  # the LSTM's width
    context_learning_rate: Positive = 2e-3
    context_episodes: Annotated[int, Field(ge=4, le=1024)] = 24  # for each step of the encoder
    context_updates: Annotated[int, Field(ge=1, le=10_000)] = 32  # of the agent, on those episodes
    contrastive_weight: Positive = 0.01
    key_rate: Share = 0.05  # τ of the slow encoder that gives the keys

    @field_validator("mode", mode="before")
    @classmethod
    def _in_any_case(cls, mode: Any) -> Any:
        return mode.lower() if isinstance(mode, str) else mode

    @property
    def updates_together(self) -> int:
        return self.context_updates

    def architecture(self) -> dict[str, Any]:
        context = Context(size=self.context_size, memory=self.context_memory)
        return super().architecture() | {"context": context}

    @classmethod
    def fixed_by(cls, policy: Policy) -> dict[str, Any]:
        return {}

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        unused = dict.fromkeys(UNUSED, "is not for context_sac")
        if self.mode == "tesac":
            unused |= dict.fromkeys(("contrastive_weight", "key_rate"), "needs another mode")
        for key, why in unused.items():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"{key}: {why}, so leave it out")
        if self.mode == "ccm" and len(self.dynamics) < 2:
            raise ValueError("variants: ccm tells them apart, so give at least two")
        return self
