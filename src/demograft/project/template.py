"""The files that a project gets from the library, and keeping them in step with it."""

import difflib
import hashlib
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any

from demograft import __version__
from demograft.base.errors import DemograftError, reading
from demograft.base.hashing import LIBRARY, library_hash
from demograft.base.outputs import write_bytes, write_json
from demograft.base.params_file import PARAMS_FILE, read_params
from demograft.base.spec import require_version
from demograft.base.temporary import temporary_folder
from demograft.project.git import git
from demograft.project.retired_keys import add_switches, rewrite

FORMAT_VERSION = 2
# A wheel carries the template inside the package; in a checkout it is the repository itself.
TEMPLATE = LIBRARY / "_template" if (LIBRARY / "_template").is_dir() else LIBRARY.parents[1]
# A project has no src/, so its `check` stage depends on this file, which has the library's hash.
RECORD = ".demograft/project.json"
STAMPS = ".demograft/library"  # which took its place in format 1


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


def made_by_earlier(project: Path) -> str | None:
    """Return the version of demograft whose stages a project has, if they do not fit this one."""
    record = _read_record(project) if (project / RECORD).exists() else None
    return record["demograft"] if record and record["format_version"] < FORMAT_VERSION else None


def require_upgraded(project: Path) -> None:
    if version := made_by_earlier(project):
        raise DemograftError(
            f"This project was made by demograft {version}, and {__version__} is installed. Run "
            "`demograft upgrade` in it, and commit the result."
        )
    if STAMPS.encode() in (_content(project / "dvc.yaml") or b""):
        raise DemograftError(
            "dvc.yaml: is an earlier demograft's, and has edits that `demograft upgrade` could not "
            "carry over. Move it away, run `demograft upgrade`, and make those edits again."
        )


def has_render_stages(project: Path) -> bool:
    """Say whether its dvc.yaml needs that switch. That of version 0.2.0 runs without it."""
    return b"${stages.render}" in (_content(project / "dvc.yaml") or b"")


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
    """Renew the stages, flows and dvc.yaml that `init` copied, and the keys of params.yaml.

    Edits to a copy are carried over. Where they clash with the new version, the file is kept.
    Returns the `updated` paths, and for each one `kept` its difference from the installed version.
    """
    project = Path(project)
    if not (project / RECORD).exists():
        raise DemograftError(
            f"{project.resolve()}: was not made by `demograft init`. Run this in a project."
        )
    record = _read_record(project)
    copied, updates, kept = record["files"], dict[str, bytes](), {}
    read_params(project)  # which names any mistake in it
    text = (project / PARAMS_FILE).read_bytes().decode()
    new = add_switches(rewrite(text) if record["format_version"] == 1 else text)
    updates |= {PARAMS_FILE: new.encode()} if new != text else {}
    for name, installed in managed_files().items():
        old = _content(project / name)
        renewed: bytes | None = installed
        if old is not None and old != installed and _digest(old) != copied.get(name):
            renewed = _merge(project, name, copied.get(name), installed)
        if renewed is None:
            lines = (
                each.decode(errors="replace").splitlines(True) for each in (old or b"", installed)
            )
            kept[name] = "".join(difflib.unified_diff(next(lines), next(lines), name, "installed"))
            continue
        copied[name] = _digest(installed)
        updates |= {name: renewed} if renewed != old else {}
    for name, content in updates.items():
        write_bytes(project / name, content)
    shutil.rmtree(project / STAMPS, ignore_errors=True)
    _write_record(project, copied)
    return {"updated": list(updates), "kept": kept}


def _merge(project: Path, name: str, copied: str | None, installed: bytes) -> bytes | None:
    """Return the installed file with the edits that the user made to the copy, whose digest was
    `copied`. None if they clash, or if git does not have that copy."""
    if copied == _digest(installed):
        return _content(project / name)
    with suppress(DemograftError), temporary_folder() as folder:
        for commit in git(project, "log", "--format=%H", "--diff-filter=AM", "--", name).split():
            base = os.fsencode(git(project, "show", f"{commit}:./{name}") + "\n")
            if _digest(base) == copied:
                (folder / "base").write_bytes(base)
                (folder / "new").write_bytes(installed)
                git(folder, "merge-file", "new", "base", str(project.resolve() / name))
                return (folder / "new").read_bytes()
    return None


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
