"""How a learner's settings are composed.

Each part of a learner, such as its starts or its reward, declares its keys in a `Part` beside its
code. A learner's settings class inherits the parts that it has, so all its keys are flat.
"""

import re
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from demograft.base.errors import DemograftError
from demograft.base.settings import BatchSize, Count, Settings, Widths
from demograft.policies.policy import Policy
from demograft.simulation.task import Task
from demograft.simulation.variants import Variant, Varied

FUNCTION = re.compile(r"[\w.]+:[^\W\d]\w*")  # a user's module:function
CurveSize = Annotated[int, Field(ge=1, le=10_000)]
Precision = Literal["auto", "bfloat16", "float32"]
CurvePoints = Annotated[int, Field(ge=0, le=10_000)]
# Each item holds some keys, whether they can have an effect, and what they need in order to.
Requirements = Iterator[tuple[str, bool, str]]
# Each item holds a key, and the reason why the task cannot meet it.
Objections = Iterator[tuple[str, str]]


class Part(Settings):
    """The keys of one part of a learner. An override adds its own answers to `super()`'s."""

    def requirements(self) -> Requirements:
        """Say which keys depend on others. Setting one that would have no effect is an error."""
        yield from ()

    def objections(self, task: Task) -> Objections:
        """Say which keys ask for something that `task` cannot do."""
        yield from ()

    def demo_keys(self) -> list[str]:
        """Return the keys whose present values need demonstrations."""
        return []

    def modules(self) -> dict[str, str]:
        """Return the user's code that these settings name, as module:function, by key."""
        return {}

    def inputs_read(self) -> set[str]:
        """Return which of demos, scores and augmentations are read, if they are given."""
        return {"demos", "scores"} if self.demo_keys() else set()

    def reads_scenes(self) -> bool:
        """Say whether augmentations that have scenes are read, even where others are not."""
        return False

    def reads_stored_rewards(self) -> bool:
        """Say whether the learner trains on the reward column of the tables that it reads."""
        return False

    def is_set(self, key: str) -> bool:
        return bool(getattr(self, key) != type(self).model_fields[key].default)

    @model_validator(mode="after")
    def _each_has_an_effect(self) -> Self:
        for keys, met, needed in self.requirements():
            if not met and (key := next(filter(self.is_set, keys.split()), None)):
                raise ValueError(f"{key}: needs {needed}. Change that, or leave {key} out")
        return self


class LearnerSettings(Part):
    """The keys that every learner has."""

    # The most simulator steps, or the gradient steps of a learner that does not simulate.
    steps: Count
    hidden: Widths = [64, 64]  # the widths of the policy's layers
    # Where the gradients are computed; physics and acting stay on the CPU.
    device: Literal["cpu", "cuda"] = "cpu"
    # Evaluations during training, whose steps do not count; 0 for none.
    curve_points: CurvePoints = 8
    curve_episodes: CurveSize = 2  # episodes in each of those evaluations
    checkpoints: bool = False  # keep the policy of each curve point in `checkpoints/`

    @property
    def dynamics(self) -> list[Variant]:
        """The variants that it trains on."""
        return []

    @property
    def torch_device(self) -> str | None:
        """Where torch computes its gradients, or None if the compiled kernels do."""
        return None if self.device == "cpu" else self.device

    @field_validator("device")
    @classmethod
    def _present(cls, device: str) -> str:
        if device == "cuda" and not import_module("torch").cuda.is_available():
            raise ValueError("torch finds no CUDA device here, so use cpu")
        return device

    def files(self) -> dict[str, Path]:
        """Return the files that these settings name, by key."""
        return {key: value for key, value in self if isinstance(value, Path)}

    def require_suited(self, task: Task, where: str = "") -> None:
        """Refuse a setting that `task` cannot meet. `where` is put before its key."""
        for key, reason in self.objections(task):
            raise DemograftError(f"{where}{key}: {reason}. Change it, or leave it out.")

    @classmethod
    def model_for(cls, values: dict[str, Any], where: str) -> "type[LearnerSettings]":
        """Return the class that parses `values`, which differs where they choose an algorithm."""
        return cls

    @classmethod
    def parse_continuing(cls, values: dict[str, Any], policy: Policy, where: str) -> Self:
        """Parse the settings of a run that continues `policy`, and give it their noise."""
        raise DemograftError(
            f"{where}policy: this algorithm cannot continue from one. Use ppo, or leave it out."
        )

    @classmethod
    def parse_with(cls, fixed: dict[str, Any], values: dict[str, Any], where: str) -> Self:
        """Parse `values`, which may not contradict those that are `fixed` by a policy."""
        settings = cls.parse(fixed | values, where)
        for key, value in fixed.items():
            if getattr(settings, key) != value:
                raise DemograftError(f"{where}{key}: the policy has {value}. Leave it out.")
        return settings


class SimulationSettings(Varied, LearnerSettings):
    """The keys of a learner that simulates."""

    simulations: BatchSize  # how many simulations are stepped together
    # Branch only from rows whose state is exact. Null does so too, except on the built-in robots,
    # where an approximate row is still a true state of the simulator.
    exact_starts: bool | None = None

    @model_validator(mode="after")
    def _variants_fit(self) -> Self:
        if (count := len(self.dynamics)) > self.simulations:
            raise ValueError(f"simulations: each has one variant, so give at least {count}")
        return self

    def episode_limit(self, task: Task) -> int:
        return task.spec.step_limit

    def require_suited(self, task: Task, where: str = "") -> None:
        task.require_installed()
        super().require_suited(task, where)
