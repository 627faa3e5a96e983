"""Temporary folders that are removed even if their run is killed: the next run clears them."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from demograft.base.errors import DemograftError

PREFIX = "demograft-temporary-"


@contextmanager
def temporary_folder() -> Iterator[Path]:
    """Yield an empty folder under TMPDIR, and remove it when the block ends.

    A lock beside the folder shows that its run is alive. The system releases the lock however the
    process ends, so a folder whose lock is free has been abandoned.
    """
    try:
        _remove_abandoned()
        outer = Path(tempfile.mkdtemp(prefix=PREFIX)).resolve()
    except OSError as error:  # Python reports a folder that is full as one that was not found
        raise DemograftError(
            f"TMPDIR: no temporary folder can be made ({error.strerror}), so its disk is full or "
            "cannot be written. Free space, or set TMPDIR."
        ) from error
    try:
        with FileLock(outer / "lock", thread_local=False):
            (outer / "files").mkdir()
            try:
                yield outer / "files"
            finally:
                shutil.rmtree(outer / "files", ignore_errors=True)
    finally:
        shutil.rmtree(outer, ignore_errors=True)


def _remove_abandoned() -> None:
    for outer in Path(tempfile.gettempdir()).glob(f"{PREFIX}*"):
        # A lock that is held raises Timeout, which is an OSError like another user's folder.
        with suppress(OSError):
            # `files` is made after the lock is taken, so a run that is just starting is safe.
            if not outer.is_symlink() and (outer / "files").is_dir():
                with FileLock(outer / "lock", blocking=False):
                    shutil.rmtree(outer, ignore_errors=True)
