"""The one error that users see, and the ways other errors become it."""

import errno
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

LFS_START = b"version https://git-lfs"
UNREAD_SUFFIXES = (".mp4", ".png", ".jpg")  # which may well stay pointers
NO_ROOM = "the disk is full where temporary files go. Free space, or set TMPDIR."
ADVICE = {
    PermissionError: "Give this user the right to read it.",
    MemoryError: "It needs more memory than is free. Split it, or free some.",
    Exception: "If it is cut short or damaged, copy or make it again.",
}


class DemograftError(Exception):
    """A problem that the user can fix. The message names the file or key, the cause and the fix."""


class NotFinite(DemograftError):
    """A policy, an environment or a loss gave NaN or infinity."""


class MissingProgram(DemograftError):
    """An optional job needs a program or library that this machine lacks."""


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Report any failure to parse `path`, as a damaged file unless another cause shows.

    Parsers raise a dozen unrelated types on bad bytes, so none is singled out.
    """
    if not path.exists():
        raise DemograftError(f"{path}: no such file or folder. Check the path.")
    try:
        yield
    except Exception as error:
        is_ours = isinstance(error, DemograftError)
        if is_disk_full(error):
            raise DemograftError(f"{path}: {NO_ROOM}") from error
        if pointer := _lfs_pointer([path] if is_ours or path.is_file() else path.rglob("*")):
            raise DemograftError(
                f"{pointer}: is a Git LFS pointer, and not the file that it stands for. Fetch the "
                "files with `git lfs install && git lfs pull`."
            ) from error
        if is_ours:
            raise
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        advice = next(text for kind, text in ADVICE.items() if isinstance(error, kind))
        raise DemograftError(f"{path}: cannot be read as {what} ({cause}). {advice}") from error


def _lfs_pointer(paths: Iterable[Path]) -> Path | None:
    """The first of these files that a clone without Git LFS has left as a few lines of text."""
    for path in (each for each in paths if each.suffix not in UNREAD_SUFFIXES and each.is_file()):
        with suppress(OSError), path.open("rb") as file:
            if file.read(len(LFS_START)) == LFS_START:
                return path
    return None


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """For programs: one message on standard error and status 2, with no traceback."""
    try:
        yield
    except DemograftError as error:
        print(f"error: {error}", file=sys.stderr)
        raise SystemExit(2) from None
