"""Success as the user defines it: `module:function`, or `info:KEY` with an optional comparison."""

import inspect
import operator
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import INFO, STAGES, TaskSpec, family_of
from demograft.simulation.simulator import Outcome
from demograft.simulation.user_code import blaming, code_hash, import_function, was_named

FLAGS = ("is_success", "success", "succeed")  # the keys of `info` for a task's own verdict
PARAMETERS = ("observation", "obs", "info", "reward", "action", "terminated", "env")
CODE = "success_code"  # in a table's origin: the hash of the function that judged it
COMPARISONS = {
    ">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt,
}  # fmt: skip
INFO_FORM = re.compile(
    r"([^<>=]+?)\s*(?:([<>=]=|[<>])\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?))?"
)
FORMS = "Write module:function, info:KEY, or a comparison in quotes, as in 'info:coverage>=0.85'."


def reported_success(info: Mapping[str, Any]) -> Any:
    """What a step's `info` says of success, or None. FrankaKitchen lists its subtasks instead."""
    for key in FLAGS:
        if key in info:
            return info[key]
    if "episode_task_completions" in info:
        return {*info.get("tasks_to_complete", [None])} <= {*info["episode_task_completions"]}
    return None


class InfoSuccess:
    """A flag in each step's `info`, or a number there that is compared with a bound."""

    def __init__(self, name: str) -> None:
        if not (found := INFO_FORM.fullmatch(name.removeprefix(INFO).strip())):
            raise DemograftError(f"success: {name!r:.80} is not understood. {FORMS}")
        self.name, (self.key, self._comparison, self._bound) = name, found.groups()
        self.needs_gymnasium = self.key not in FLAGS

    def __call__(self, info: Mapping[str, Any], **others: Any) -> bool:
        """Some tasks give a key only as an episode ends, so a step without it has not succeeded."""
        if (value := info.get(self.key)) is None:
            return False
        number = _number(value)
        if self._comparison and number is not None:
            return bool(COMPARISONS[self._comparison](number, float(self._bound)))
        if number in (0, 1):
            return bool(number)
        fix = f"Compare it with a bound, in quotes, as in '{INFO}{self.key}>=0.9'."
        raise DemograftError(
            f"success: {self.name}: is {_shown(value)}, which is no flag. "
            + ("Judge it with a module:function." if number is None else fix)
        )


class FunctionSuccess:
    """The user's function, which is given what its parameters name."""

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.name, self._function = name, function
        self.wanted: list[str] = []
        with blaming(name):
            parameters = inspect.signature(self._function).parameters
        for key, each in parameters.items():
            if each.kind == each.VAR_KEYWORD:
                self.wanted += [other for other in PARAMETERS if other not in parameters]
            elif key in PARAMETERS:
                self.wanted.append(key)
            elif each.default is each.empty:
                raise DemograftError(
                    f"success: {name}: has a parameter {key!r}, for which there is no value. Name "
                    "its parameters from observation (or obs), info, reward, action, terminated "
                    "and env."
                )
        self.needs_gymnasium = bool({"info", "env"}.intersection(self.wanted))

    def __call__(self, **given: Any) -> bool:
        given["obs"] = given["observation"]
        with blaming(f"success: {self.name}"):
            value = self._function(**{key: given[key] for key in self.wanted})
        if (number := _number(value)) not in (0, 1):
            raise DemograftError(
                f"success: {self.name}: returned {_shown(value)}. Make it return True or False."
            )
        return bool(number)


def _number(value: Any) -> float | None:
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    return value if isinstance(value, int | float) else None


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else " ".join(str(value).split())[:60]


def load_success(name: str, home: Path = Path()) -> InfoSuccess | FunctionSuccess:
    if name == STAGES:
        return FunctionSuccess(name, lambda reward, terminated: terminated and reward > 0)
    if not (isinstance(name, str) and re.fullmatch(rf"{INFO}.*|.+:\w+", name)):
        raise DemograftError(f"success: {name!r:.80} is not understood. {FORMS}")
    if name.startswith(INFO):
        return InfoSuccess(name)
    return FunctionSuccess(name, import_function(name, home))


def code_origin(spec: TaskSpec) -> dict[str, str]:
    """What lets a table tell later that the user's function has been edited."""
    return {CODE: code_hash(spec.success_function, Path())} if spec.success_function else {}


def judge_rows(
    judge: Callable[..., bool], spec: TaskSpec, actions: np.ndarray, outcome: Outcome
) -> np.ndarray:
    """The verdict on each of a batch of steps, whose only `info` is the task's own verdict."""
    verdicts = np.zeros(len(actions))
    for row in np.flatnonzero(~outcome.diverged):
        verdicts[row] = judge(
            observation=spaces.unflatten(spec.observations, outcome.observation[row].copy()),
            action=spaces.unflatten(spec.actions, actions[row].copy()),
            reward=float(outcome.reward[row]),
            terminated=bool(outcome.terminated[row]),
            info={} if outcome.success is None else dict.fromkeys(FLAGS, outcome.success[row]),
        )
    return verdicts


def remembered_success(env: str, files: Mapping[Path, TaskSpec | None]) -> str | None:
    """The definition of the first of these tables and policies that has one for `env`."""
    for file, spec in files.items():
        if spec and spec.success and spec.family == family_of(env):
            if spec.success_function and not was_named(spec.success, {}, Path()):
                raise DemograftError(
                    f"{file}: defines success by {spec.success!r}, and a file may not choose what "
                    "code runs. If you trust that function, name it with --success."
                )
            log.info("Success is %r, as for %s.", spec.success, file)
            return spec.success
    return None


class DefinedSuccess(gymnasium.Wrapper):
    """Puts the user's verdict on each step into its `info`, as `is_success`."""

    def __init__(self, env: gymnasium.Env, name: str) -> None:
        super().__init__(env)
        self._judge = load_success(name).__call__  # Snapshots do not look into a method.

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict]:
        seen, reward, terminated, truncated, info = self.env.step(action)
        given = {"observation": seen, "reward": reward, "action": action, "env": self.unwrapped}
        verdict = self._judge(info=info or {}, terminated=bool(terminated), **given)
        return seen, reward, terminated, truncated, {**(info or {}), "is_success": verdict}


def with_success(env: gymnasium.Env, spec: TaskSpec) -> gymnasium.Env:
    return DefinedSuccess(env, spec.success) if spec.success else env
