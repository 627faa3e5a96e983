"""Keeping what other code prints off standard output, which is for results."""

import ctypes
import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path

# The streams belong to the whole process, so two threads must not each put back what they found.
_DIVERTING, _SILENCING = threading.Lock(), threading.RLock()


@contextmanager
def diverted() -> Iterator[None]:
    """Send what Python or a C library prints to standard error."""
    with ExitStack() as stack:
        if _DIVERTING.acquire(blocking=False):
            stack.callback(_DIVERTING.release)
            stack.enter_context(_pointed(1, 2))
            stack.enter_context(redirect_stdout(sys.stderr))
        yield


@contextmanager
def quiet() -> Iterator[None]:
    """Drop all that is printed, such as a simulator's banners."""
    with (
        _SILENCING,
        Path(os.devnull).open("w") as nowhere,
        _pointed(1, nowhere.fileno()),
        _pointed(2, nowhere.fileno()),
        redirect_stderr(io.StringIO()),  # A log handler may keep this, so it stays open.
        redirect_stdout(sys.stderr),
    ):
        yield


@contextmanager
def _pointed(descriptor: int, target: int) -> Iterator[None]:
    flush, own = ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush, os.dup(descriptor)
    flush(None)
    os.dup2(target, descriptor)
    try:
        yield
    finally:
        flush(None)
        os.dup2(own, descriptor)
        os.close(own)
