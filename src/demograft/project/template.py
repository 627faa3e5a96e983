"""The files that a project gets from the library, and keeping them in step with it."""

import difflib
import hashlib
import json
from pathlib import Path
from typing import Any

from demograft import __version__
from demograft.base.errors import DemograftError, reading
from demograft.base.hashing import LIBRARY, library_hash
from demograft.base.outputs import write_bytes, write_json
from demograft.base.spec import require_version

FORMAT_VERSION = 2
# A wheel carries the template inside the package; in a checkout it is the repository itself.
TEMPLATE = LIBRARY / "_template" if (LIBRARY / "_template").is_dir() else LIBRARY.parents[1]
# A project has no src/, so its `check` stage depends on this file, which has the library's hash.
RECORD = ".demograft/project.json"


def managed_files() -> dict[str, bytes]:
    """What `init` copies and `upgrade` renews, by path."""
    scripts = [
        *sorted(TEMPLATE.glob("stages/*.py")),
        TEMPLATE / "stages/curves.json",
        TEMPLATE / "envs/README.md",
        *sorted(TEMPLATE.glob("flows/*.py")),
    ]
    files = {each.relative_to(TEMPLATE).as_posix(): each.read_bytes() for each in scripts}
    graph = (TEMPLATE / "dvc.yaml").read_bytes()
    return files | {
        "dvc.yaml": graph.replace(b"library: src/demograft", f"library: {RECORD}".encode())
    }


def require_upgraded(project: Path) -> None:
    """Refuse a project whose copies of the stages do not fit the installed library."""
    if (project / RECORD).exists() and (record := _read_record(project))[
        "format_version"
    ] < FORMAT_VERSION:
        raise DemograftError(
            f"This project was made by demograft {record['demograft']}, and {__version__} is "
            "installed. Run `demograft upgrade` in it, and commit the result."
        )


def _read_record(project: Path) -> dict[str, Any]:
    with reading(project / RECORD, "a project's record"):
        record = json.loads((project / RECORD).read_bytes())
        if record["format_version"] != 1:
            require_version(record["format_version"], FORMAT_VERSION, project / RECORD)
        return {key: record[key] for key in ("format_version", "demograft", "files")}


def write_managed(project: Path) -> None:
    files = managed_files()
    for name, content in files.items():
        write_bytes(project / name, content)
    _write_record(project, {name: _digest(content) for name, content in files.items()})


def upgrade(project: Path | str = ".") -> dict[str, Any]:
    """Renew the stages, flows and dvc.yaml that `init` copied, except those that were edited.

    Returns the `updated` paths, and for each one `kept` its difference from the installed version.
    """
    project = Path(project)
    if not (project / RECORD).exists():
        raise DemograftError(
            f"{project.resolve()}: was not made by `demograft init`. Run this in a project."
        )
    copied, updates, kept = _read_record(project)["files"], {}, {}
    for name, new in managed_files().items():
        old = _content(project / name)
        if old is not None and old != new and _digest(old) != copied.get(name):
            lines = (each.decode(errors="replace").splitlines(keepends=True) for each in (old, new))
            kept[name] = "".join(difflib.unified_diff(next(lines), next(lines), name, "installed"))
            continue
        copied[name] = _digest(new)
        if old != new:
            updates[name] = new
    for name, content in updates.items():
        write_bytes(project / name, content)
    _write_record(project, copied)
    return {"updated": list(updates), "kept": kept}


def _write_record(project: Path, files: dict[str, str]) -> None:
    write_json(
        project / RECORD,
        {
            "format_version": FORMAT_VERSION,
            "demograft": __version__,
            "library": library_hash(),
            "files": files,
        },
    )


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
