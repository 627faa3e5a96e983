"""Reading params.yaml, and values typed on the command line, as DVC reads them (YAML 1.2)."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, RoundTripRepresenter, YAMLError

from demograft.base.errors import DemograftError, reading
from demograft.base.limits import require_within

PARAMS_FILE = "params.yaml"
MAX_BYTES = 2**20


def read_params(project: Path) -> dict[str, Any]:
    path = project / PARAMS_FILE
    if not path.is_file():
        raise DemograftError(
            f"{path}: no such file. Run this in a project; `demograft init` makes one."
        )
    params = read_yaml(path)
    if not isinstance(params, dict):
        raise DemograftError(f"{path}: should hold settings, as `key: value` lines.")
    return params


def read_yaml(path: Path) -> Any:
    with reading(path, "UTF-8 text"):
        require_within(path, path.stat().st_size, MAX_BYTES, "bytes")
        text = path.read_text("utf-8-sig")
    return parse_yaml(text, path)


def parse_yaml(text: str, source: object) -> Any:
    try:
        return YAML(typ="safe", pure=True).load(text)
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = f" at line {mark.line + 1}" if mark else ""
        cause = str(getattr(error, "problem", error)).splitlines()[0][:200]
        raise DemograftError(f"{source}: is not valid YAML{line}: {cause}.") from None


def flatten(value: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Yield each value within nested mappings, with the keys that lead to it."""
    if not isinstance(value, dict):
        yield path, value
        return
    for key, each in value.items():
        yield from flatten(each, (*path, str(key)))


class _SpellsNull(RoundTripRepresenter):
    """Writes None as `null`. A change to the base class would also change DVC's files."""


_SpellsNull.add_representer(
    type(None), lambda to, _: to.represent_scalar("tag:yaml.org,2002:null", "null")
)


def editing_yaml() -> YAML:
    """Loads and dumps params.yaml with its comments and layout."""
    yaml = YAML()
    yaml.width, yaml.Representer = 1000, _SpellsNull
    return yaml
