"""Outputs that appear whole or not at all, and replace only what the same command made.

An output `NAME`, file or folder, is built in the hidden folder `.NAME.partial` beside it. That
folder also holds the lock that keeps a second run away. A killed run leaves the folder behind, and
the next run that writes `NAME` clears it.
"""

import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from demograft.base.errors import DemograftError, is_disk_full

MANIFEST = "_demograft.json"
MANIFEST_VERSION = 1
TABLE_KINDS = ("demonstrations", "rollouts", "episodes", "recording")
LOCK = "lock"


@dataclass(frozen=True)
class Draft:
    """An output being made: `folder` becomes the output, and `scratch` is thrown away."""

    folder: Path
    scratch: Path


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block has filled it.

    No other run can write `path` meanwhile. If it is a symbolic link, the link stays and the file
    that it points to is replaced.
    """
    with _writing(path):
        target = _file_behind(path)
        work = _work_folder(target)
        with _locked(work, path):
            try:
                for left_over in (each for each in work.iterdir() if each.name != LOCK):
                    _remove(left_over)
                yield (temporary := work / f"draft{target.suffix}")
                _flush(temporary)
                temporary.replace(target)
            finally:
                _remove(work)


@contextmanager
def output_file(path: Path, read_own: Callable[[Path], object] | None = None) -> Iterator[Path]:
    """`atomic`, for a file that the user named. Do the whole job inside, so that it holds the lock.

    An existing file is refused as in `check_file`.
    """
    check_file(path, read_own)
    with atomic(path) as temporary:
        yield temporary
        check_file(path, read_own)


def write_bytes(path: Path, content: bytes) -> None:
    with atomic(path) as temporary:
        temporary.write_bytes(content)


def write_json(path: Path, value: Any) -> None:
    write_bytes(path, (json.dumps(value, indent=2) + "\n").encode())


def check_file(path: Path, read_own: Callable[[Path], object] | None = None) -> None:
    """Refuse an existing `path`, unless `read_own` accepts it as this command's earlier output."""
    with _writing(path):
        require_outside_tables(path)
        if not path.exists():
            return
    try:
        if read_own is not None and path.is_file():
            read_own(path)
            return
    except DemograftError:
        pass
    raise DemograftError(f"{path}: already exists. Choose another --out, or remove it.")


def check_folder(path: Path, kind: str) -> None:
    """Refuse a `path` that holds anything but an earlier output of this `kind`."""
    with _writing(path):
        require_outside_tables(path)
        if not path.exists():
            return
    if not path.is_dir():
        raise DemograftError(
            f"{path}: is a file, and the output is a folder. Choose another --out."
        )
    found, listed = _read_manifest(path)
    ours = {MANIFEST, *listed} if found == kind else set()
    patterns = [each for each in ours if "*" in each]
    others = (name for name in _files(path) if name not in ours)
    if foreign := [name for name in others if not any(fnmatchcase(name, k) for k in patterns)]:
        raise DemograftError(
            f"{path}: holds {foreign[0]}, which this command did not make. "
            "Choose another --out, or move it away."
        )


def require_outside_tables(path: Path) -> None:
    """Refuse an output inside a table's folder. Parquet readers take every file there, at any
    depth, for a part of the table, unless a name on the way starts with _ or a dot."""
    target = Path(os.path.realpath(path))
    for inner, folder in zip((target, *target.parents), target.parents):
        if inner.name.startswith(("_", ".")):
            return
        if _read_manifest(folder)[0] in TABLE_KINDS:
            raise DemograftError(
                f"{path}: is inside the table {folder}, which would then no longer open. "
                "Choose an --out outside that folder."
            )


@contextmanager
def output_folder(
    path: Path, kind: str, resume_key: str | None = None, size: int = 0
) -> Iterator[Draft]:
    """Build a folder beside `path`, and move it into place when the block ends well.

    With a `resume_key`, an interrupted draft is kept and handed to the next run with the same key.
    `size` is the bytes that the whole output is expected to take.
    """
    check_folder(path, kind)
    target = Path(os.path.realpath(path))
    if Path.cwd().is_relative_to(target):
        raise DemograftError(f"{path}: is the current folder. Choose another --out.")
    work = _work_folder(target)
    draft = Draft(work / "draft", work / "scratch")
    with _writing(path), _locked(work, path):
        try:
            _prepare(work, draft, resume_key)
            _check_space(path, draft, size)
            yield draft
            names = [name for name in _files(draft.folder) if name != MANIFEST]
            for name in names:
                _flush(draft.folder / name)
            _write_manifest(draft.folder, kind, names)
            check_folder(path, kind)
        except BaseException:
            if resume_key is None or not (_files(draft.folder) or _files(draft.scratch)):
                _remove(work)
            raise
        if target.exists():
            target.rename(work / "replaced")
        draft.folder.rename(target)
        _remove(work)


@contextmanager
def growing_folder(path: Path, kind: str) -> Iterator[None]:
    """Hold the lock of an output that is new, or that earlier runs have made with `add_file`."""
    if _read_manifest(path)[0] != kind:
        check_folder(path, kind)
    work = _work_folder(Path(os.path.realpath(path)))
    with ExitStack() as ending:
        with _writing(path):
            ending.enter_context(_locked(work, path))
        ending.callback(_remove, work)
        yield


def add_file(path: Path, kind: str, name: Path, content: bytes) -> None:
    """Put a numbered file into the output folder `path`, whose lock this run holds."""
    work, pattern = _work_folder(Path(os.path.realpath(path))), re.sub(r"\d+", "*", name.as_posix())
    with _writing(path):
        (draft := work / "added").write_bytes(content)
        _flush(draft)
        if pattern not in (listed := _read_manifest(path)[1]):
            _write_manifest(work, kind, [*listed, pattern])
            path.mkdir(exist_ok=True)
            (work / MANIFEST).replace(path / MANIFEST)
        (path / name).parent.mkdir(exist_ok=True)
        draft.replace(path / name)


def keep_unfinished(draft: Draft, path: Path, kind: str, name: str) -> None:
    """End a draft that cannot be finished as the folder `name` within its output `path`, whose
    other files stay as they are."""
    check_folder(path, kind)
    shutil.rmtree(path / name, ignore_errors=True)
    kept = {*_files(path), *(f"{name}/{each}" for each in _files(draft.folder))}
    _write_manifest(path, kind, sorted(kept - {MANIFEST}))
    draft.folder.rename(path / name)
    shutil.rmtree(draft.scratch)


def is_unfinished(path: Path) -> bool:
    """Whether `path` is the hidden folder in which an output is, or was, being built."""
    return path.match(".*.partial") and (path / LOCK).is_file()


def _work_folder(target: Path) -> Path:
    return target.with_name(f".{target.name}.partial")


def _file_behind(path: Path) -> Path:
    """The file to replace: the one that `path` links to, unless that one is read-only. DVC can
    link outputs to read-only files in its cache, and those must never change."""
    target = Path(os.path.realpath(path))
    protected = path.is_symlink() and target.is_file() and not target.stat().st_mode & 0o222
    return path if protected else target


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def _read_manifest(folder: Path) -> tuple[str | None, list[str]]:
    """The kind of output that `folder` is, and its files. None if it is not one of ours."""
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        return str(manifest["kind"]), [str(name) for name in manifest["files"]]
    except (OSError, ValueError, KeyError, TypeError):
        return None, []


def _write_manifest(folder: Path, kind: str, names: list[str]) -> None:
    write_json(
        folder / MANIFEST, {"format_version": MANIFEST_VERSION, "kind": kind, "files": names}
    )


def _prepare(work: Path, draft: Draft, resume_key: str | None) -> None:
    key = work / "key"
    resumes = draft.folder.exists() and key.exists() and key.read_text() == resume_key
    if not resumes:
        key.unlink(missing_ok=True)
    for folder in [work / "replaced"] + ([] if resumes else [draft.scratch, draft.folder]):
        _remove(folder)
    for unfinished in list(work.rglob(".*.partial")):
        _remove(unfinished)
    draft.scratch.mkdir(exist_ok=True)
    draft.folder.mkdir(exist_ok=True)
    if resume_key is not None:
        write_bytes(key, resume_key.encode())


def _check_space(path: Path, draft: Draft, size: int) -> None:
    needed = size - sum((draft.folder / name).stat().st_size for name in _files(draft.folder))
    free = shutil.disk_usage(draft.folder).free
    if needed > free:
        raise DemograftError(
            f"{path}: this job needs up to {needed / 1e6:,.0f} MB and the disk has "
            f"{free / 1e6:,.0f} MB free. Free some space, or make the job smaller."
        )


@contextmanager
def _locked(work: Path, path: Path) -> Iterator[None]:
    work.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(work / LOCK).acquire(blocking=False)
    except Timeout:
        raise DemograftError(f"{path}: another run is writing it. Wait for that one.") from None
    with lock:
        yield


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if is_disk_full(error):
            raise DemograftError(
                f"{path}: the disk is full ({os.strerror(error.errno or 0)}). "
                "Free some space and run again; earlier outputs are whole."
            ) from error
        if error.errno is None:
            raise
        raise DemograftError(
            f"{path}: cannot be written ({os.strerror(error.errno)}: {error.filename}). "
            "Choose another --out."
        ) from error


def _files(folder: Path) -> list[str]:
    files = (each for each in folder.rglob("*") if each.is_symlink() or not each.is_dir())
    return sorted(each.relative_to(folder).as_posix() for each in files)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
