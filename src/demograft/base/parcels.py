"""Files that travel in memory, to a machine that shares no file system with this one."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple


class File(NamedTuple):
    content: bytes
    executable: bool

    @classmethod
    def read(cls, path: Path) -> "File":
        return cls(path.read_bytes(), bool(path.stat().st_mode & 0o100))


def files_under(root: Path, paths: Iterable[Path | str]) -> dict[str, Path]:
    """Return these files, and those in these folders, by their paths from `root`.

    Hidden files and Python's caches are left out, and so is a path that does not exist.
    """
    found = {}
    for top in (root / each for each in paths):
        for path in sorted(top.rglob("*")) if top.is_dir() else [top]:
            inner = path.relative_to(top).parts
            if path.is_file() and not any(p[0] == "." or p == "__pycache__" for p in inner):
                found[path.relative_to(root).as_posix()] = path
    return found


def unpack(files: Mapping[str, File], root: Path) -> None:
    for name, file in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(file.content)
        if file.executable:
            (root / name).chmod(0o755)
