"""What the stage scripts share. Each is run by dvc.yaml from the project's root."""

import json
import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

import demograft

TASK = Path("data/prepared/task/task.json")
VARIANTS = Path("data/plans/_variants.json")
VERSIONS = Path("data/plans/_versions.json")
DEMOS = Path("data/prepared/demos")
TEACHER = Path("data/prepared/teacher")
AUGMENTATIONS = Path("data/prepared/augmentations")
RENDERED_DEMOS = Path("data/prepared/rendered_demos")
RENDERED = Path("data/prepared/rendered")
SCORES = Path("data/prepared/scores/scores.parquet")


@contextmanager
def stage() -> Iterator[None]:
    """Show the library's log, and end on a user's mistake with its one message."""
    log = logging.getLogger("demograft")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False  # A simulator may give the root logger a handler too.
    try:
        if Path(sys.argv[0]).stem != "check":  # which records them
            require_recorded_versions()
        yield
    except demograft.DemograftError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None


def require_recorded_versions() -> None:
    """`dvc repro` cannot see that a package was upgraded, and so may have skipped `check`."""
    for name, recorded in json.loads(VERSIONS.read_bytes())["packages"].items():
        try:
            installed = demograft.__version__ if name == "demograft" else version(name)
        except PackageNotFoundError:
            installed = "missing"
        if installed.partition("+")[0] != recorded:
            raise demograft.DemograftError(
                f"{name}: is {installed}, and the earlier stages ran with {recorded}. Run "
                "`demograft run`, or else `dvc repro --force check` and then `dvc repro`."
            )


def params(section: str) -> Any:
    return YAML(typ="safe", pure=True).load(Path("params.yaml"))[section]


def with_variants(settings: dict[str, Any]) -> dict[str, Any]:
    """With the sets of variants that they name written out."""
    chosen = settings.get("variants")
    names = [chosen] if isinstance(chosen, str) else chosen
    if not (isinstance(names, list) and all(isinstance(each, str) for each in names)):
        return settings
    declared = json.loads(VARIANTS.read_bytes())
    return settings | {"variants": {name: declared[name] for name in names}}


def given_inputs(given: str) -> dict[str, Path]:
    """The inputs that an experiment's `given` stands for, by their arguments of `train`."""
    kind, _, selection = given.partition(".")
    if selection:
        scores = DEMOS.with_name(f"scores.{selection}") / SCORES.name
        return {"demos": DEMOS.with_name(f"demos.{selection}"), "scores": scores}
    return {
        "task": {},
        "demos": {"demos": DEMOS},
        "augmentations": {"demos": DEMOS, "augmentations": AUGMENTATIONS},
        "scores": {"demos": DEMOS, "augmentations": AUGMENTATIONS, "scores": SCORES},
        "rendered_demos": {"demos": RENDERED_DEMOS},
        "rendered": {"demos": RENDERED_DEMOS, "augmentations": RENDERED},
    }[kind]


def task() -> dict[str, Any]:
    """The `env`, `env_args` and any `success` that the check stage passed."""
    return dict(json.loads(TASK.read_bytes()))


def write_json(path: Path, value: Any) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes((json.dumps(value, indent=2, sort_keys=True) + "\n").encode())
    partial.replace(path)
