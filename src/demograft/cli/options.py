"""Options that several commands share, and printing results."""

import json
import re
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from demograft.base.errors import DemograftError
from demograft.base.params_file import parse_yaml, read_yaml

Env = Annotated[str, Option(metavar="ID", help="A Gymnasium id, such as Swimmer-v5, or module:Id.")]
OptionalEnv = Annotated[
    str | None, Option(metavar="ID", help="A Gymnasium id. Without one, nothing is simulated.")
]
EnvArgs = Annotated[
    list[str] | None,
    Option("--env-arg", metavar="KEY=VALUE", help="An argument of the environment. Repeatable."),
]
Success = Annotated[
    str | None,
    Option(
        metavar="MODULE:FUNCTION|info:KEY",
        help="Your own success. A number takes a comparison, as in 'info:coverage>=0.85'.",
    ),
]
Keys = Annotated[
    list[str] | None,
    Option("--key", metavar="ROLE=NAME", help="The file's name for a role, as in action=torque."),
]
OutFolder = Annotated[Path, Option(metavar="DIR", help="The folder to write.")]
OutFile = Annotated[Path, Option(metavar="FILE", help="The file to write.")]
Seed = Annotated[int, Option(help="The seed of every random draw.")]
Workers = Annotated[
    int | None, Option(help="Cores to simulate on. Default: DEMOGRAFT_WORKERS, or every core.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="A Dask scheduler. Default: DEMOGRAFT_SCHEDULER.")
]
VariantsFile = Annotated[
    Path | None,
    Option(metavar="FILE", help="YAML with sets of dynamics variants, such as a params.yaml."),
]
VariantSet = Annotated[
    list[str] | None, Option(metavar="NAME", help="Which set of that file. Repeatable.")
]
AcceptMismatch = Annotated[
    bool,
    Option(
        "--accept-mismatch",
        help="Load a file that disagrees with the simulator or whose episode ends are in doubt, "
        "and merge files whose names, units or rates differ.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


def arguments(flags: dict[str, Any], *others: str) -> dict[str, Any]:
    """A command's `flags`, less the `others`, as the arguments of its function."""
    named = {key: value for key, value in flags.items() if key not in ("env_arg", *others)}
    return named | {"env_args": values(flags["env_arg"], "--env-arg") or None}


def pairs(items: list[str] | None, flag: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for item in items or ():
        key, equals, value = (part.strip() for part in item.partition("="))
        if not (key and equals):
            raise DemograftError(f"{flag} {item}: should be KEY=VALUE.")
        if found.setdefault(key, value) != value:
            raise DemograftError(f"{flag} {key}: is given twice. Keep one.")
    return found


def values(items: list[str] | None, flag: str) -> dict[str, Any]:
    """Each value is YAML, as in params.yaml. A Python tuple counts as a list."""
    return {key: _value(text, f"{flag} {key}") for key, text in pairs(items, flag).items()}


def _value(text: str, source: str) -> Any:
    if re.search("[\udc80-\udcff]", text):  # a file's name that is not UTF-8, and so not YAML
        return text
    return parse_yaml(re.sub(r"^\((.*)\)$", r"[\1]", text), source)


def variant_sets(file: Path | None, names: list[str] | None, every: bool = False) -> Any:
    """The sets of these `names`. Without any, `every` set, or else the training set."""
    if file is None:
        if names:
            raise DemograftError("--variant-set: names a set of --variants FILE. Give that too.")
        return {}
    from demograft.simulation.variants import TRAINING, Varied, choose_sets  # slow to import

    content = read_yaml(file)
    if isinstance(content, dict) and ("format_version" in content or [*content] == ["variants"]):
        content = content.get("variants")
    if not (sets := Varied.parse({"variants": content}, f"{file}: ").variants):
        raise DemograftError(f"{file}: declares no variants. Add some, as in [{{mass: 0.8}}].")
    return choose_sets(sets, names or ([*sets] if every else TRAINING), str(file))


def episode_names(given: list[str] | None, further: list[str], flag: str) -> list[str]:
    """`FLAG 3 7` reaches a command as one option value and a `further` argument. Commas do too."""
    if further and not given:
        raise DemograftError(f"{further[0]}: is one argument too many. Episodes go after {flag}.")
    parts = (part.strip("[] ") for each in (*(given or ()), *further) for part in each.split(","))
    return [part for part in parts if part]


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, default=str))
