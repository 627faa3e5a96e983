"""The names that files give their arrays and columns, and the role of each."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from functools import lru_cache
from posixpath import dirname

from demograft.formats.source import MARKS, TEXT_ROLES, WIDE_ROLES, Request

# A plural counts as its singular; letter case, spaces and hyphens do not matter.
NAMES = {
    "observation": "observation obs ob state expert_state",
    "action": "action act acs expert_action",
    "reward": "reward rew expert_reward",
    "terminated": "terminated terminal termination",
    "truncated": "truncated timeout truncation",
    "end": "episode_terminal episode_end done",  # an episode's last row, for whatever cause
    "mask": "mask expert_mask",  # 0 on an episode's last row
    "start": "episode_start",  # an episode's first row
    "episode": "episode episode_id episode_index trajectory trajectory_id traj_id",
    "step": "step timestep",
    "timestamp": "timestamp time_stamp time time_s infos/timestamp",  # of the observation
    "next_observation": "next_observation next_obs next_state final_observation final_obs",
    "qpos": "qpos infos/qpos",
    "qvel": "qvel infos/qvel",
    "simulator_state": "simulator_state infos/simulator_state",
    "confidence": "confidence conf infos/confidence",
    "count": "count infos/count",
    "seed": "seed reset_seed episode_seed env_seed infos/seed",  # of the episode's reset
    "success": "success is_success infos/success infos/is_success",  # after the row's step
    "variant_set": "variant_set infos/variant_set",
    "variant": "variant infos/variant",  # of the dynamics; it counts only together with its set
    "task": "",  # LeRobot's sentence, such as "Pick up the cube"
    **{mark: f"{mark} is_{mark} infos/{mark}" for mark in MARKS},
}
# These names take their role only where none of the names above has it. They are RLDS's.
SECOND_CHOICES = {"is_first": "start", "is_last": "end", "is_terminal": "terminated"}
ROLES = {
    name + s: role for role, names in NAMES.items() for name in names.split() for s in ("", "s")
}
# The values of these roles are kept as they are, and not made floats.
NAME_ROLES = ("episode", "seed", *TEXT_ROLES)
# Of several names for one of these roles, the first has it.
ANY_OF_SEVERAL = ("seed", "success", "timestamp", *TEXT_ROLES)
FLAG_ROLES = ("terminated", "truncated", "end", "mask", "start")
LABEL_ROLES = ("confidence", "count")
# DAPG and Minari keep the state that an episode started in under such a name.
INITIAL_STATE = re.compile(r"(options/)?init(ial)?_state(_dict)?")
STATE_GROUP = re.compile(rf"{INITIAL_STATE.pattern}|(env_)?infos?(/state)?")
LONGEST_NAME = 200
NUMBERED = re.compile(r"(.*?)[_.]?\[?(\d+)\]?")


@lru_cache(4096)  # every episode of a file has the same names
def tidy(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def role_of(name: str, keys: Mapping[str, str]) -> str | None:
    for chosen, key in keys.items():
        if key and tidy(key) == tidy(name):
            return chosen
    role = ROLES.get(tidy(name))
    return None if role in keys else role


def action_group(name: str, keys: Mapping[str, str]) -> str | None:
    """If `name` is the actions or a part of them, the group that holds those, or "" for none."""
    steps, listed = (
        name.split("/"),
        [tidy(each).strip("/") for each in keys.get("action", "").split(",")],
    )
    for depth, step in enumerate(steps):
        rest = tidy("/".join(steps[depth:]))
        if role_of(step, keys) == "action" or any(f"{rest}/".startswith(f"{k}/") for k in listed):
            return "/".join(steps[:depth])
    return None


def _second_choices(
    names: Sequence[str], keys: Mapping[str, str], taken: Container[str]
) -> dict[str, int]:
    """The place among `names` of each role that only a second choice of name gives."""
    roles = {SECOND_CHOICES.get(tidy(name)): place for place, name in enumerate(names)}
    return {k: v for k, v in roles.items() if k and k not in taken and k not in keys}


def match_keys(request: Request, names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """For files of named arrays: the name that has each role, and the names that have none."""
    names, found = list(names), dict[str, str]()
    for name in names:
        role = role_of(name, request.keys)
        if role is not None and found.setdefault(role, name) != name and role not in ANY_OF_SEVERAL:
            raise _ambiguous(request, role, found[role], name)
    for name in names:  # a state for every row is better than one for the first
        group, _, part = name.rpartition("/")
        is_state = part in {"qpos", "qvel"} - request.keys.keys() and STATE_GROUP.fullmatch(group)
        if is_state and (part not in found or INITIAL_STATE.fullmatch(dirname(found[part]))):
            found[part] = name
    found |= {k: names[v] for k, v in _second_choices(names, request.keys, found).items()}
    _require(request, found, names)
    return found, [name for name in names if name not in found.values()]


def column_role(name: str, keys: Mapping[str, str]) -> tuple[str, str, int] | None:
    """The role, stem and number of a column such as "obs_3"."""
    for chosen, key in keys.items():
        if tidy(name) in (listed := [tidy(each) for each in key.split(",") if each]):
            return chosen, key, listed.index(tidy(name))
    if role := role_of(name, keys):
        return role, tidy(name), 0
    numbered = NUMBERED.fullmatch(tidy(name))
    if numbered and (role := role_of(numbered[1], keys)) and role in WIDE_ROLES:
        return role, numbered[1], int(numbered[2])
    return None


def match_columns(request: Request, names: Sequence[str]) -> tuple[dict[str, list[int]], list[str]]:
    """For tables: the places of each role's columns in order, and the names that have no role."""
    stems: dict[str, str] = {}
    places: dict[str, dict[int, int]] = {}
    ignored = []
    for place, name in enumerate(names):
        if (match := column_role(name, request.keys)) is None:
            ignored.append(name)
            continue
        role, stem, number = match
        if role in ANY_OF_SEVERAL and role in places:
            ignored.append(name)
            continue
        if stems.setdefault(role, stem) != stem:
            raise _ambiguous(request, role, stems[role], stem)
        if places.setdefault(role, {}).setdefault(number, place) != place:
            raise request.refuse(f"has the column {name!r} twice. Remove one.")
    for role, place in _second_choices(names, request.keys, places).items():
        places[role] = {0: place}
        ignored.remove(names[place])
    _require(request, places, names)
    for role, numbers in places.items():
        listed = request.keys.get(role, "").count(",") + 1
        first = 1 if min(numbers) == 1 and listed == 1 else 0
        for number in range(first, first + max(len(numbers), listed)):
            if number not in numbers:
                raise request.refuse(f"lacks column {number} of {stems[role]}. Add it.")
    ordered = {role: [each[number] for number in sorted(each)] for role, each in places.items()}
    return ordered, [name for name in ignored if name.strip()]


def listed_names(request: Request, columns: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """The names of the observation's and the action's `columns`, where a key lists each of them.

    Numbered names such as obs_3 say nothing of what a value is.
    """
    return {
        role: [name.strip() for name in columns[role]]
        for role in ("observation", "action")
        if [*map(tidy, columns.get(role, ()))]
        == [*map(tidy, request.keys.get(role, "").split(","))]
    }


def _require(request: Request, found: Mapping[str, object], names: Sequence[str]) -> None:
    for role in ("observation", "action", *(role for role, key in request.keys.items() if key)):
        if role not in found:
            wanted = f"{request.keys[role]!r} for the" if request.keys.get(role) else "name for the"
            raise request.refuse(
                f"has no {wanted} {role} among [{shown(names)}]. Say which it is with "
                f"--key {role}=NAME."
            )


def shown(names: Sequence[str], most: int = 40) -> str:
    """The first of a file's names, quoted for a message."""
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(name: str) -> str:
    """A whole name. Only what is too long to be one, such as a line of other text, is cut."""
    return repr(name) if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]!r}..."


def _ambiguous(request: Request, role: str, first: str, second: str) -> Exception:
    return request.refuse(
        f"both {first!r} and {second!r} could be the {role}. Choose with --key {role}=NAME."
    )
