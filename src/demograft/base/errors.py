"""The one error that users see, and the ways other errors become it."""

import errno
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class DemograftError(Exception):
    """A problem that the user can fix. The message names the file or key, the cause and the fix."""


class NotFinite(DemograftError):
    """A policy, an environment or a loss gave NaN or infinity."""


class MissingProgram(DemograftError):
    """An optional job needs a program or library that this machine lacks."""


@contextmanager
def reading(path: Path, what: str) -> Iterator[None]:
    """Report any failure to parse `path` as a damaged file.

    Parsers raise a dozen unrelated types on bad bytes, so none is singled out.
    """
    if not path.exists():
        raise DemograftError(f"{path}: no such file or folder. Check the path.")
    try:
        yield
    except DemograftError:
        raise
    except Exception as error:
        if is_disk_full(error):
            raise DemograftError(
                f"{path}: the disk is full where temporary files go. Free space, or set TMPDIR."
            ) from error
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:200]
        raise DemograftError(
            f"{path}: cannot be read as {what} ({cause}). "
            "If it is cut short or damaged, copy or make it again."
        ) from error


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
