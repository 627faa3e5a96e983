"""Rewriting the keys of an earlier release's params.yaml. All other text stays as it is."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from ruamel.yaml import YAML

from demograft.base.params_file import PARAMS_FILE, parse_yaml

IMPEDANCE = ("impedance", "max_stiffness", "max_damping", "value_bias_states")
# By algorithm. Apart from `augmentation_uses`, these could only hold their defaults.
DROPPED = {
    "graft": ("augmentation_uses",),
    "context_sac": ("encoder", "seq_len", "encoder_size", "goal_first", *IMPEDANCE),
    **dict.fromkeys(("bc", "td3_bc", "goal_bc"), ("variants",)),
    **dict.fromkeys(("her", "goal_gail"), IMPEDANCE),
}
# The keys of each of graft's objectives, with their defaults in version 0.1.0. There, a key of the
# return chose that objective unless it held its default, and then it was ignored.
OBJECTIVE_KEYS: dict[str, dict[str, Any]] = {
    "success": {"curriculum": "frontier", "look_ahead": None, "stop_when_solved": True},
    "return": {
        "policy": None, "round_steps": 64, "epochs": 4, "minibatches": 8, "gae_lambda": 0.97,
        "clip": 0.3, "clipping": "joint", "max_kl": 0.1, "entropy_weight": 0.0, "critic_rounds": 8,
        "max_grad_norm": 1.0, "state_dependent_noise": False, "choice_noise": 0.1, "own_share": 0.5,
        "episode_steps": None, "reward": {"task": 1.0}, "rewards": ["default"],
        "reward_offset": 0.0, "gait_reference": None, "discriminator_hidden": [100, 100],
        "discriminator_steps": 4, "discriminator_batch_size": 512,
        "discriminator_learning_rate": 0.001, "gradient_penalty": 0.0, "weight_floor": 0.002,
        "filtered": False, "distinct": False,
    },
}  # fmt: skip

Change = tuple[str, str | None]  # a key, and the `key: value` that takes its place, if any


def rewrite(text: str) -> str:
    """Return a params.yaml of version 0.1.0 with the present keys, and with all of its comments."""
    experiments = _mapping(_mapping(parse_yaml(text, PARAMS_FILE)).get("experiments"))
    for path in (("teacher", "bc"), *(("experiments", name) for name in experiments)):
        # Sections may share keys through an anchor, so each is read after the edits to the last.
        section = _mapping(_mapping(parse_yaml(text, PARAMS_FILE)).get(path[0])).get(path[1])
        for key, new in _changes({"algorithm": "bc"} | _mapping(section)):
            text = _edit(text, path, key, new)
    return text


def add_switches(text: str) -> str:
    """Return a params.yaml in which the stages that its release lacked are switched off."""
    stages = _mapping(_mapping(parse_yaml(text, PARAMS_FILE)).get("stages"))
    if not stages or "render" in stages:
        return text
    return _edit(text, ("stages",), "render", "render: []")


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}  # `check` names any other value as a mistake.


def _changes(settings: Mapping[str, Any]) -> Iterator[Change]:
    algorithm, share = str(settings.get("algorithm")), settings.get("branch_share")
    yield from ((key, None) for key in DROPPED.get(algorithm, ()) if key in settings)
    if algorithm in ("her", "goal_gail") and isinstance(share, int | float):
        yield from [("reset_share", None)] * bool(share)  # which then had to be 1
        yield "branch_share", f"reset_share: {json.dumps(round(1 - share, 12))}" if share else None
    if algorithm != "graft":
        return
    objective = settings.get("objective", "auto")
    if objective == "auto" and any(
        settings.get(k, v) != v for k, v in OBJECTIVE_KEYS["return"].items()
    ):
        objective = "return"
        yield "objective", "objective: return"
    for defaults in (each for name, each in OBJECTIVE_KEYS.items() if name != objective):
        yield from ((k, None) for k, v in defaults.items() if k in settings and settings[k] == v)


def _edit(text: str, path: tuple[str, ...], key: str, new: str | None) -> str:
    """Replace, add or remove one key of the section at `path`. A loader that writes the file anew
    would lose the comments that follow a removed key, so the text itself is edited."""
    section = YAML().compose(text)
    for name in path:
        section = _find(section, name)[2]  # type: ignore[index]
    if not (found := _find(section, key)):
        first = section.value[0][0].start_mark
        between = ", " if section.flow_style else _line_end(text) + " " * first.column
        return text[: first.index] + (new + between if new else "") + text[first.index :]
    owner, name_node, value = found
    while value.id != "scalar" and not value.flow_style:  # A block ends only at the next key.
        value = value.value[-1][1] if value.id == "mapping" else value.value[-1]
    before, after = text[: name_node.start_mark.index], text[value.end_mark.index :]
    if value.start_mark.index < len(before):  # It is an alias, whose marks are its anchor's.
        after = re.sub(r"^[^*]*\*[^\s,}]+", "", text[len(before) :])
    if new or (len(owner.value) == 1 and not owner.flow_style):
        return before + (new or "{}") + after
    if owner.flow_style:
        comma = re.match(r"\s*, *", after)
        return before + after[comma.end() :] if comma else re.sub(r", *$", "", before) + after
    if blank := re.match(r" *(\r?\n|$)", after):
        return before.rstrip(" ") + after[blank.end() :]
    return before + after.lstrip(" ")


def _find(mapping: Any, key: object) -> tuple[Any, Any, Any] | None:
    """The nodes of a key's mapping, of the key and of its value. It may be merged in by `<<`."""
    for name, value in mapping.value:
        if name.value == str(key):
            return mapping, name, value
    merged = (value for name, value in mapping.value if name.value == "<<")
    others = (
        each for value in merged for each in (value.value if value.id == "sequence" else [value])
    )
    return next(filter(None, (_find(each, key) for each in others)), None)


def _line_end(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"
