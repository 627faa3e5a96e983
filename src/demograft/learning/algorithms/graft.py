"""`graft` is two algorithms, and `objective` chooses between them: `graft_return` for a dense
reward, and `graft_success` for a task that pays for little but success, or whose success the user
defines."""

from collections.abc import Iterable
from typing import Any, Literal

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.learning.algorithms import graft_return, graft_success
from demograft.learning.inputs import unread_input
from demograft.learning.run import Run
from demograft.learning.settings import LearnerSettings
from demograft.policies.policy import Policy
from demograft.rollouts.signal import find_signal

OBJECTIVES: dict[str, Any] = {
    "return": graft_return.GraftReturnSettings,
    "success": graft_success.GraftSuccessSettings,
}
OTHER = {"return": "success", "success": "return"}


def keys_only_of(objective: str) -> list[str]:
    other = OBJECTIVES[OTHER[objective]].model_fields
    return [key for key in OBJECTIVES[objective].model_fields if key not in other]


def require_keys_of(objective: str, keys: Iterable[str], reason: str, where: str = "") -> None:
    """Refuse a key of the other objective. `reason` says why it is this one."""
    other = OTHER[objective]
    for key in sorted({*keys}.intersection(keys_only_of(other))):
        raise DemograftError(
            f"{where}{key}: belongs to graft's objective {other}, but {reason}. Leave {key} out, "
            f"or set objective={other}."
        )


class GraftSettings(graft_success.CurriculumKeys, graft_return.GraftReturnSettings):
    """The keys of both objectives, until the demonstrations have shown which one applies. A key
    that is not given then takes that objective's default."""

    # `auto` is `success` where the reward is sparse or you define success, and else `return`.
    objective: Literal["auto", "return", "success"] = "auto"  # type: ignore[assignment]

    @classmethod
    def model_for(cls, values: dict[str, Any], where: str) -> type[LearnerSettings]:
        if (objective := str(values.get("objective"))) in OBJECTIVES:
            require_keys_of(objective, values, f"objective is {objective}", where)
            return OBJECTIVES[objective]
        for key in sorted(values.keys() & keys_only_of("success")):
            require_keys_of("success", values, f"{key} belongs to success", where)
        return cls

    def inputs_read(self) -> set[str]:
        return super().inputs_read() | {"scores"}


def learn(run: Run, settings: Any) -> Policy:
    """`settings` are `GraftSettings`, or those of the objective that the user named."""
    if settings.objective == "return":
        return graft_return.learn(run, settings)
    signal = find_signal(run.task, run.inputs.required_demos)
    if settings.objective == "auto":
        objective = "success" if signal.is_sparse else "return"
        given = {key: getattr(settings, key) for key in settings.model_fields_set - {"objective"}}
        if signal.is_sparse and run.inputs.policy:
            raise DemograftError(
                f"policy: {signal.reason}, and graft continues from a policy only to raise "
                "the return. Leave it out, or set objective=return."
            )
        require_keys_of(objective, given, signal.reason)
        settings = OBJECTIVES[objective].model_construct(**given)
        if "scores" in run.inputs.paths.keys() - settings.inputs_read():
            raise unread_input("scores", "graft")
        log.info("graft's objective is %s, since %s.", objective, signal.reason)
        run.summary["settings"] = settings.model_dump()
    if settings.objective == "return":
        return graft_return.learn(run, settings)
    return graft_success.learn(run, settings, signal)
