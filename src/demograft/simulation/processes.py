"""Worker processes that call the functions that they are sent, and keep their own state.

A worker is a new interpreter that imports demograft and not the user's script, so scripts need no
`__main__` guard. It talks to its parent over two pipes, and ends when its parent does.
"""

import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any

from demograft.base.errors import DemograftError

# The pipes are moved first, since an import or an environment may print or read.
START = """
import os, pickle, sys
requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
sys.path[:], parent = pickle.load(requests)
from demograft.simulation.processes import serve
serve(requests, replies, parent)
"""
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")
PARENT_CHECK_SECONDS = 0.1
CLOSING_SECONDS = 2.0  # that a worker is given to close its environments


class WorkerDied(DemograftError):
    """A worker process ended without being told to."""


class Worker:
    """One process. Follow each `send` with a `receive`. It ends when this object is collected."""

    def __init__(self, env: str) -> None:
        self._env = env
        self._process = process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", START],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | ONE_THREAD,
        )
        assert process.stdin is not None
        assert process.stdout is not None
        self._requests, self._replies = process.stdin, process.stdout
        self.close = weakref.finalize(self, _end, process, os.getpid())
        self._write((sys.path, os.getpid()))

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def send(self, function: Callable[..., Any], *arguments: Any) -> None:
        """Start a call. `function` has to be one that the worker can import."""
        self._write((function, arguments))

    def receive(self) -> Any:
        """The result of the call, or its error."""
        try:
            result = pickle.load(self._replies)
        except (EOFError, pickle.UnpicklingError, ValueError):
            raise self._death() from None
        if isinstance(result, Exception):
            raise result
        return result

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        self.send(function, *arguments)
        return self.receive()

    def kill(self) -> None:
        """End it at once, in the middle of any call."""
        self._process.kill()
        self._process.wait()

    def _write(self, message: Any) -> None:
        data = pickle.dumps(message, pickle.HIGHEST_PROTOCOL)
        try:
            self._requests.write(data)
            self._requests.flush()
        except (OSError, ValueError):
            raise self._death() from None

    def _death(self) -> WorkerDied:
        self.close()
        status = self._process.returncode
        cause = f"it exited with status {status}"
        if status < 0:
            cause = f"{signal.strsignal(-status)}, signal {-status}"
        return WorkerDied(
            f"{self._env}: a worker process that was stepping it died ({cause}). If memory ran "
            "out, lower --workers. To see a crash of the environment itself, use --workers 1. "
            "Run `augment` or `train` again to continue from where it stopped."
        )


def _end(process: "subprocess.Popen[bytes]", owner: int) -> None:
    if os.getpid() != owner:  # a fork of the parent is ending, and the worker is not its own
        return
    for pipe in (process.stdin, process.stdout):
        with suppress(OSError):
            assert pipe is not None
            pipe.close()
    try:
        process.wait(CLOSING_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def serve(requests: IO[bytes], replies: IO[bytes], parent: int) -> None:
    """A worker's whole life."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle.
    threading.Thread(target=_end_with, args=(parent,), daemon=True).start()
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):
        while True:
            function, arguments = pickle.load(requests)
            try:
                result = function(*arguments)
            except DemograftError as error:
                result = error
            except Exception:
                result = RuntimeError(f"A worker process failed.\n{traceback.format_exc()}")
            pickle.dump(result, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()


def _end_with(parent: int) -> None:
    """A busy worker does not see its pipe close, so it also watches for the loss of its parent."""
    first = os.getppid()  # which is not `parent` where a launcher stands between the two
    while os.getppid() == first and (first == parent or os.name == "nt"):
        time.sleep(PARENT_CHECK_SECONDS)
    os._exit(1)
