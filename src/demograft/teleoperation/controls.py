"""Which keys and gamepad inputs drive each column of an action, unless the user has chosen."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
import platformdirs

from demograft.base import spaces
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json
from demograft.base.outputs import write_json
from demograft.base.spec import TaskSpec
from demograft.policies.heads import NO_BOUND
from demograft.simulation.task import Task

FORMAT_VERSION = 1
# Keys are named by their places on the keyboard, as browsers do. Each pair lowers and raises.
PAIRS = [("ArrowLeft", "ArrowRight"), ("ArrowDown", "ArrowUp")]
PAIRS += [(f"Key{lower}", f"Key{higher}") for lower, higher in zip("SAQZFGHJKL", "WDEXRTYUIO")]
PAD_PAIRS = [
    ("Stick0-", "Stick0+"), ("Stick1+", "Stick1-"), ("Stick3+", "Stick3-"),
    ("Button14", "Button15"), ("Button13", "Button12"), ("Stick2+", "Stick2-"),
    ("Button4", "Button5"), ("Button6", "Button7"),
]  # fmt: skip
DIGITS = [f"Digit{each}" for each in "1234567890"]
ARMS = 4, 5, 7, 8  # the actions of an arm with a gripper, which is the last
MOST_SPEED = 2  # a range from 0 to more than this is one of places


class Control(NamedTuple):
    """A `velocity` springs back when its keys are let go, and a `position` stays. A `toggle` flips
    between its bounds. A `choice` has a binding for each of its values."""

    name: str
    kind: Literal["velocity", "position", "toggle", "choice"]
    low: float
    high: float
    keys: list[str]
    pad: list[str]


def default_controls(task: Task) -> list[Control]:
    spec, pairs, digits = task.spec, [*PAIRS], [*DIGITS]
    low, high = spaces.bounds(spec.actions, np.float64)
    low = np.where(low > -NO_BOUND, low, np.minimum(high - 1, -1))
    high = np.where(high < NO_BOUND, high, np.maximum(low + 1, 1))
    names = spaces.column_names(spec.actions, "action")
    is_choice, controls = spaces.discrete_columns(spec.actions), list[Control]()
    has_gripper = spec.action_size in ARMS and not (task.joints or is_choice[:-1].any())
    for place, (name, least, most) in enumerate(zip(names, low.tolist(), high.tolist())):
        pad = [*PAD_PAIRS[place]] if place < len(PAD_PAIRS) else ["", ""]
        if has_gripper and place == len(names) - 1 and not (is_choice[place] and most > 1):
            controls.append(Control("gripper", "toggle", least, most, ["Space"], ["Button0"]))
        elif is_choice[place] and most == 1 and pairs:
            controls.append(Control(name, "choice", least, most, [*pairs.pop(0)], pad))
        elif is_choice[place] and (count := int(most) + 1) <= len(digits):
            buttons = [f"Button{DIGITS.index(each)}" for each in digits[:count]]
            controls.append(Control(name, "choice", least, most, digits[:count], buttons))
            del digits[:count]
        elif pairs and not is_choice[place]:
            is_place = least > 0 or most < 0 or (least == 0 and most > MOST_SPEED)
            kind: Any = "position" if is_place else "velocity"
            controls.append(Control(name, kind, least, most, [*pairs.pop(0)], pad))
        else:
            has = (
                f"{int(most) + 1:,} choices in {name}"
                if is_choice[place]
                else f"{len(names)} actions"
            )
            raise DemograftError(
                f"{spec.env}: has {has}, which are too many for the keys. They cover {len(PAIRS)} "
                f"actions and {len(DIGITS)} choices. Wrap it in an environment with fewer, or "
                "script it, with `demograft record module:function`."
            )
    if is_pointed(controls):  # A picture's rows count downwards.
        controls[1] = controls[1]._replace(keys=controls[1].keys[::-1], pad=controls[1].pad[::-1])
    return controls


def is_pointed(controls: list[Control]) -> bool:
    """Whether the action is a target in the picture, as PushT's is."""
    return [each.kind for each in controls] == ["position", "position"]


def first_action(controls: list[Control], spec: TaskSpec, observation: np.ndarray) -> np.ndarray:
    """What stands in for the action before an episode's first. A target begins where the agent is
    observed to be, and a gripper at its lower bound."""
    low, high = np.array([(each.low, each.high) for each in controls]).T
    kinds = np.array([each.kind for each in controls])
    action = np.select([kinds == "position", kinds == "toggle"], [(low + high) / 2, low], 0)
    if is_pointed(controls):
        names = spaces.column_names(spec.observations)
        own = [place for place, name in enumerate(names) if name.startswith("agent_pos[")]
        action = observation[own] if len(own) == 2 else np.resize(observation, 2)
    return action.clip(low, high)


def remembered(spec: TaskSpec) -> Any:
    """What the user last chose on the page, for this task. The page checks it."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads(_file(spec).read_bytes())
        return stored["choices"] if stored["format_version"] == FORMAT_VERSION else None
    return None


def remember(spec: TaskSpec, choices: Any) -> None:
    write_json(_file(spec), {"format_version": FORMAT_VERSION, "env": spec.env, "choices": choices})


def _file(spec: TaskSpec) -> Path:
    """A browser's own storage would be lost with each new port."""
    key = hash_json([spec.env, spec.action_space])[:16]
    return platformdirs.user_config_path("demograft") / "controls" / f"{key}.json"
