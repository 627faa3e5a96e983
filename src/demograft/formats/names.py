"""The names that files give their arrays and columns, and the role of each."""

import re
from collections.abc import Iterable, Mapping, Sequence

from demograft.formats.source import WIDE_ROLES, Request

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
    "next_observation": "next_observation next_obs next_state final_observation final_obs",
    "qpos": "qpos infos/qpos",
    "qvel": "qvel infos/qvel",
    "simulator_state": "simulator_state infos/simulator_state",
    "confidence": "confidence conf infos/confidence",
    "count": "count infos/count",
}
ROLES = {
    name + s: role for role, names in NAMES.items() for name in names.split() for s in ("", "s")
}
NUMBERED = re.compile(r"(.*?)[_.]?\[?(\d+)\]?")


def tidy(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def role_of(name: str, keys: Mapping[str, str]) -> str | None:
    for chosen, key in keys.items():
        if key and tidy(key) == tidy(name):
            return chosen
    role = ROLES.get(tidy(name))
    return None if role in keys else role


def match_keys(request: Request, names: Iterable[str]) -> tuple[dict[str, str], list[str]]:
    """For files of named arrays: the name that has each role, and the names that have none."""
    names, found = list(names), dict[str, str]()
    for name in names:
        role = role_of(name, request.keys)
        if role is not None and found.setdefault(role, name) != name:
            raise _ambiguous(request, role, found[role], name)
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
        if stems.setdefault(role, stem) != stem:
            raise _ambiguous(request, role, stems[role], stem)
        if places.setdefault(role, {}).setdefault(number, place) != place:
            raise request.refuse(f"has the column {name!r} twice. Remove one.")
    _require(request, places, names)
    for role, numbers in places.items():
        listed = request.keys.get(role, "").count(",") + 1
        first = 1 if min(numbers) == 1 and listed == 1 else 0
        for number in range(first, first + max(len(numbers), listed)):
            if number not in numbers:
                raise request.refuse(f"lacks column {number} of {stems[role]}. Add it.")
    ordered = {role: [each[number] for number in sorted(each)] for role, each in places.items()}
    return ordered, [name for name in ignored if name.strip()]


def _require(request: Request, found: Mapping[str, object], names: Sequence[str]) -> None:
    for role in ("observation", "action", *(role for role, key in request.keys.items() if key)):
        if role not in found:
            wanted = f"{request.keys[role]!r} for the" if request.keys.get(role) else "name for the"
            shown = ", ".join(repr(name[:30]) for name in names[:12]) + ", ..." * (len(names) > 12)
            raise request.refuse(
                f"has no {wanted} {role} among [{shown}]. Say which it is with --key {role}=NAME."
            )


def _ambiguous(request: Request, role: str, first: str, second: str) -> Exception:
    return request.refuse(
        f"both {first!r} and {second!r} could be the {role}. Choose with --key {role}=NAME."
    )
