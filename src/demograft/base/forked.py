"""What runs within a process that `launcher.py` has started."""

import atexit
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError


def serve(folder: Path, env: Mapping[str, str], calls: Connection, output: Connection) -> None:
    """Call each function that arrives, and send its result back, until one ends the process."""
    os.setsid()  # Its descendants are then in a group that can be killed as one.
    threading.Thread(target=_end_with_parent, daemon=True).start()
    _start_afresh(folder, env, output)
    try:
        while True:
            function = calls.recv()
            try:
                calls.send(function())
            except DemograftError as error:
                calls.send(error)
    except Exception:
        sys.excepthook(*sys.exc_info())
        raise SystemExit(1) from None
    finally:
        _clean_up(folder)


def run_module(name: str, *arguments: str) -> None:
    """Do what `python -m` does, and end the process."""
    sys.argv[:] = [name, *arguments]
    runpy.run_module(name, run_name="__main__", alter_sys=True)
    raise SystemExit(0)


def run_program(command: Sequence[str]) -> None:
    """Run a program, and end the process as that did."""
    status = subprocess.call(command)
    if status < 0:
        os.kill(os.getpid(), -status)
    raise SystemExit(status)


def _end_with_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    parent.join()
    os.killpg(0, signal.SIGKILL)


def _start_afresh(folder: Path, env: Mapping[str, str], output: Connection) -> None:
    """Set up what a new interpreter in `folder` would have, in the place of the server's."""
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    for number, name in ((1, "stdout"), (2, "stderr")):
        os.dup2(output.fileno(), number)
        stream = os.fdopen(number, "w", 1, errors="backslashreplace", closefd=False)
        setattr(sys, name, stream)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(env)
    sys.path[:1] = [str(folder), *filter(None, env.get("PYTHONPATH", "").split(os.pathsep))]
    sys.path_importer_cache.clear()
    tempfile.tempdir = None
    multiprocessing.current_process().daemon = False
    multiprocessing.set_start_method(None, force=True)
    # Every fork would otherwise draw the same numbers from these unseeded generators.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()


def _clean_up(folder: Path) -> None:
    """`multiprocessing` ends a fork without Python's last steps. The user's code may rely on them
    to write out a file that it has left open."""
    threading._shutdown()  # type: ignore[attr-defined]
    atexit._run_exitfuncs()
    for module in reversed(list(sys.modules.values())):
        names = getattr(module, "__dict__", {})
        if str(names.get("__file__")).startswith(str(folder)) and not _is_shared(names["__file__"]):
            names.clear()


def _is_shared(file: str) -> bool:
    """A project's folder may hold its virtual environment and the library too."""
    return file.startswith((sys.prefix, str(Path(__file__).parents[1])))
