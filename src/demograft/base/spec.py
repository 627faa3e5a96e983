"""What a table or a policy says about the task that it belongs to."""

from functools import cached_property
from typing import Any

from gymnasium import Space
from pydantic import BaseModel, ConfigDict, SerializerFunctionWrapHandler, model_serializer

from demograft.base import spaces
from demograft.base.errors import DemograftError

UNLIMITED_EPISODE_STEPS = 10_000  # where an environment sets no limit of its own
UNNAMED = ""  # the `env` of files that were loaded without one
INFO = "info:"  # begins a definition of success that is data, and names no code
STAGES = "stages"  # the definition by which a task succeeds when it terminates with a payment


def family_of(env: str) -> str:
    """The id without its module and version."""
    return env.rpartition(":")[2].rsplit("-v", 1)[0]


class TaskSpec(BaseModel):
    model_config = ConfigDict(frozen=True)

    env: str
    env_args: dict[str, Any]
    max_episode_steps: int | None
    observation_space: dict[str, Any]
    action_space: dict[str, Any]
    success: str | None = None  # the user's definition, in the place of the task's own

    @model_serializer(mode="wrap")
    def _without_unset_success(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {k: v for k, v in dump(self).items() if k != "success" or v}

    @property
    def success_function(self) -> str | None:
        is_data = self.success == STAGES or (self.success or "").startswith(INFO)
        return None if is_data else self.success

    @property
    def modules(self) -> list[str]:
        """The names by which it may refer to the user's code."""
        return [self.env, *filter(None, [self.success_function])]

    @property
    def is_named(self) -> bool:
        return self.env != UNNAMED

    @property
    def name(self) -> str:
        """What to call the task in a message."""
        return self.env if self.is_named else "an unnamed task"

    @property
    def family(self) -> str:
        return family_of(self.env)

    @property
    def step_limit(self) -> int:
        return self.max_episode_steps or UNLIMITED_EPISODE_STEPS

    @cached_property
    def observations(self) -> Space:
        return spaces.from_json(self.observation_space)

    @cached_property
    def actions(self) -> Space:
        return spaces.from_json(self.action_space)

    @cached_property
    def observation_size(self) -> int:
        return spaces.width(self.observations)

    @cached_property
    def action_size(self) -> int:
        return spaces.width(self.actions)

    def require_fit(self, task: "TaskSpec", name: object) -> None:
        """Refuse the artifact `name`, made for this task, on `task`. Versions may differ."""
        if task.is_named and not self.is_named:
            raise DemograftError(
                f"{name}: was loaded without an environment, so it was never checked against "
                f"{task.env}. Do that with `demograft load {name} --env {task.env} --out DIR`."
            )
        if self.family != task.family:
            raise DemograftError(
                f"{name}: was made for {self.env}, not {task.name}. Use one made for {task.name}."
            )
        if self.observation_size != task.observation_size or self.actions != task.actions:
            raise DemograftError(
                f"{name}: has {self.observation_size} observations and actions {self.actions}, "
                f"but {task.env} with these arguments has {task.observation_size} and "
                f"{task.actions}. It was made for {self.env} with arguments {self.env_args}."
            )
        self.require_order(task, name)

    def require_order(self, task: "TaskSpec", name: object) -> None:
        """Refuse Dict spaces whose keys are in another order, which changes their flat rows."""
        for pair in ((self.observations, task.observations), (self.actions, task.actions)):
            own, due = map(spaces.leaf_names, pair)
            if own != due and sorted(own) == sorted(due):
                raise DemograftError(
                    f"{name}: has its parts in the order {own}, and {task.env} now has {due}. "
                    "Restore that order in the environment."
                )


def require_version(found: object, supported: int, name: object) -> None:
    if found != supported:
        raise DemograftError(
            f"{name}: has format version {found}, and this demograft reads version {supported}. "
            "Upgrade demograft."
        )
