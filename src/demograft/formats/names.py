"""The names that files give their arrays and columns, and the role of each."""

import re
from collections.abc import Mapping, Sequence
from functools import lru_cache
from posixpath import dirname

from demograft.formats.source import MARKS, TEXT_ROLES, WIDE_ROLES, Request, Source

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
Match = tuple[str, str, int]  # a name's role, stem and number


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
    steps = name.split("/")
    listed = [tidy(each).strip("/") for each in keys.get("action", "").split(",")]
    for depth, step in enumerate(steps):
        rest = tidy("/".join(steps[depth:]))
        if role_of(step, keys) == "action" or any(f"{rest}/".startswith(f"{k}/") for k in listed):
            return "/".join(steps[:depth])
    return None


def column_role(name: str, keys: Mapping[str, str]) -> Match | None:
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


def match_keys(request: Request, names: Sequence[str]) -> dict[str, str]:
    """For files of named arrays: the name that has each role."""
    roles = (role_of(name, request.keys) for name in names)
    matches = [(role, name, 0) if role else None for role, name in zip(roles, names)]
    found = {role: names[each[0]] for role, each in _places(request, names, matches)[0].items()}
    for name in names:  # a state for every row is better than one for the first
        group, _, part = name.rpartition("/")
        is_state = part in {"qpos", "qvel"} - request.keys.keys() and STATE_GROUP.fullmatch(group)
        if is_state and (part not in found or INITIAL_STATE.fullmatch(dirname(found[part]))):
            found[part] = name
    return found


def match_columns(request: Request, names: Sequence[str]) -> tuple[dict[str, list[int]], Source]:
    """For tables: the places of each role's columns in order, and a source with their names."""
    places, stems = _places(request, names, [column_role(name, request.keys) for name in names])
    ordered, source = dict[str, list[int]](), Source()
    for role, numbers in places.items():
        listed = [*map(tidy, request.keys.get(role, "").split(","))]
        first = 1 if min(numbers) == 1 and len(listed) == 1 else 0
        due = range(first, first + max(len(numbers), len(listed)))
        if missing := [number for number in due if number not in numbers]:
            raise request.refuse(f"lacks column {missing[0]} of {stems[role]}. Add it.")
        ordered[role] = [numbers[number] for number in due]
        own = [names[place] for place in ordered[role]]
        source.names[role] = own[0]
        # Numbered names such as obs_3 say nothing of what a value is, but listed ones do.
        if role in ("observation", "action") and [*map(tidy, own)] == listed:
            source.value_names[role] = [name.strip() for name in own]
    unused = set(range(len(names))).difference(*ordered.values())
    source.ignored = [names[place] for place in sorted(unused) if names[place].strip()]
    return ordered, source


def _places(
    request: Request, names: Sequence[str], matches: list[Match | None]
) -> tuple[dict[str, dict[int, int]], dict[str, str]]:
    """For each role, the place among `names` of each of its numbers; and its stem."""
    places, stems = dict[str, dict[int, int]](), dict[str, str]()
    for place, match in enumerate(matches):
        if match is None or (match[0] in ANY_OF_SEVERAL and match[0] in places):
            continue
        role, stem, number = match
        if stems.setdefault(role, stem) != stem:
            raise request.refuse(
                f"both {stems[role]!r} and {stem!r} could be the {role}. Choose with "
                f"--key {role}=NAME."
            )
        if places.setdefault(role, {}).setdefault(number, place) != place:
            raise request.refuse(f"has the column {names[place]!r} twice. Remove one.")
    for place, name in enumerate(names):
        second = SECOND_CHOICES.get(tidy(name))
        if second and not (matches[place] or second in stems or second in request.keys):
            places[second] = {0: place}
    for role in ("observation", "action", *(role for role, key in request.keys.items() if key)):
        if role not in places:
            wanted = f"{request.keys[role]!r} for the" if request.keys.get(role) else "name for the"
            raise request.refuse(
                f"has no {wanted} {role} among [{shown(names)}]. Say which it is with "
                f"--key {role}=NAME."
            )
    return places, stems


def shown(names: Sequence[str], most: int = 40) -> str:
    """The first of a file's names, quoted for a message."""
    more = f", and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(quoted, names[:most])) + more


def quoted(name: str) -> str:
    """A whole name. Only what is too long to be one, such as a line of other text, is cut."""
    return repr(name) if len(name) <= LONGEST_NAME else f"{name[:LONGEST_NAME]!r}..."
