"""Running commands and functions in forks of one process that has imported the library.

That process is `multiprocessing`'s fork server. A fork ends, with all of its descendants, when it
is stopped or when the process that asked for it dies.
"""

import multiprocessing
import multiprocessing.spawn
import multiprocessing.util
import os
import re
import signal
import sys
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, partial
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self
from unittest import mock

from demograft.base import forked
from demograft.base.errors import DemograftError
from demograft.base.hashing import LIBRARY, NUMERIC_PACKAGES, library_hash, releases

Echo = Callable[[str], None]
# A command that a shell would pass on unchanged, so that a fork can run it in the shell's place.
PLAIN_MODULE = re.compile(r"python -m [\w.]+( +[\w./@:,=+-]+)*")
MISTAKE = "error: "  # A stage begins its last line with this when the user has made a mistake.
# The variables that the numeric libraries read once, as they are imported.
READ_AT_IMPORT = ("ATEN_", "MKL_", "NPY_", "OMP_", "OPENBLAS_")
LONGEST_SOCKET_FOLDER = 70  # The server's socket lies in TMPDIR, and its path may have 104 bytes.

_CONTEXT = multiprocessing.get_context("forkserver")
_STARTING = threading.Lock()  # `multiprocessing` polls all of its processes when it starts one.


class Launcher:
    """Runs one thing at a time in `folder`, with these further `variables`. Use it in a `with`
    block. Each line that is printed goes to `echo`.

    `library` is the source of the demograft that commands are to import. A user's mistake raises
    `DemograftError`, and any other failure `ChildProcessError`.
    """

    def __init__(self, folder: Path, variables: Mapping[str, str], library: Path = LIBRARY) -> None:
        def first(variable: str, folder: Path) -> str:
            return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

        # dvc.yaml calls `python`, which has to be this one.
        ours = {"PATH": first("PATH", Path(sys.executable).parent), "PYTHONUNBUFFERED": "1"}
        self._folder, self._env = folder, os.environ | ours | dict(variables)
        self._server_fits = _server_imports() == _imports(library)
        if not self._server_fits and library != LIBRARY:
            self._env["PYTHONPATH"] = first("PYTHONPATH", library.parent)
        self._process: Any = None
        self._stopped = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()
        self._reap()

    def stop(self) -> None:
        """End what runs, and start nothing more. Any thread may call this."""
        self._stopped = True
        self._kill()

    def run_line(self, line: str, echo: Echo) -> None:
        """Run a line of a stage's `cmd`, as DVC would."""
        parts = [part.strip() for part in line.split("&&")]
        if self._server_fits and all(map(PLAIN_MODULE.fullmatch, parts)):
            for part in parts:
                self.call(part, partial(forked.run_module, *part.split()[2:]), echo)
        else:
            # Like DVC, this takes the user's shell and keeps it from reading its start-up files.
            shell = os.environ.get("SHELL") or "/bin/sh"
            flags = {"zsh": ["--no-rcs"], "fish": ["--no-config"]}.get(Path(shell).name, [])
            self.call(line, partial(forked.run_program, [shell, *flags, "-c", line]), echo)

    def call(self, name: str, function: Callable[[], Any], echo: Echo) -> Any:
        """Return the result of a function that can be pickled. The process stays for the next call,
        unless the function ends it."""
        if self._process is None and not self._stopped:
            self._start()
        if self._stopped:
            raise DemograftError(f"{name}: was cancelled.")
        with suppress(ConnectionError):  # It has been killed, which its status says below.
            self._calls.send(function)
        last, mistake = "", None

        def show(line: str) -> None:
            nonlocal last, mistake
            last = line
            mistake = line.removeprefix(MISTAKE) if line.startswith(MISTAKE) else mistake
            echo(line)

        self._relay(show)
        with suppress(EOFError, OSError):
            if self._calls.poll():
                if isinstance(result := self._calls.recv(), DemograftError):
                    raise result
                return result
        if not (status := self._reap()):
            return None
        if self._stopped or mistake:
            raise DemograftError(f"{name}: was cancelled." if self._stopped else mistake)
        cause = signal.strsignal(-status) if status < 0 else last or f"status {status}"
        raise ChildProcessError(f"{name} failed: {cause}")

    def _relay(self, show: Echo) -> None:
        """Pass the output on by lines, until the process answers or ends."""
        ends, rest = [self._calls, self._process.sentinel], b""
        while self._output in (ready := wait([*ends, self._output])):
            if self._process.sentinel in ready:
                self._kill()  # A descendant could print for ever.
            if not (printed := os.read(self._output.fileno(), 2**16)):
                break
            *lines, rest = re.split(b"[\r\n]", rest + printed)
            for line in filter(bytes.strip, lines):
                show(line.decode(errors="replace").rstrip())
        if rest.strip():
            show(rest.decode(errors="replace").rstrip())

    def _start(self) -> None:
        self._calls, calls = _CONTEXT.Pipe()
        self._output, output = _CONTEXT.Pipe(duplex=False)
        arguments = self._folder, self._env, calls, output
        process = _CONTEXT.Process(name=__name__, target=forked.serve, args=arguments, daemon=True)
        with calls, output:
            _start_process(process)
        self._process = process

    def _kill(self) -> None:
        if process := self._process:
            for kill in (os.killpg, os.kill):  # It may not have made its group yet.
                with suppress(ProcessLookupError, PermissionError):
                    kill(process.pid, signal.SIGKILL)

    def _reap(self) -> int:
        """Wait for the process to end, kill what it has left running, and return its status."""
        if not (process := self._process):
            return 0
        wait([process.sentinel])
        self._kill()
        self._process = None
        self._calls.close()
        self._output.close()
        with _STARTING:
            process.join()
        return int(process.exitcode)


def _imports(library: Path) -> object:
    """Describe what a new interpreter would get by importing this library."""
    variables = {name: each for name, each in os.environ.items() if name.startswith(READ_AT_IMPORT)}
    return releases([*NUMERIC_PACKAGES, "torch"]), library_hash(library), variables


@cache
def _server_imports() -> object:
    """The server lasts as long as this process does. If another revision is to run, or something
    has been upgraded since, commands get new interpreters."""
    return _imports(LIBRARY)


def _start_process(process: Any) -> None:
    """Start a process without three limits of `multiprocessing`. It would run the user's script
    again there, which then needs a `__main__` guard. It would refuse to work in a daemon, which a
    Dask worker is. And it fails under a long TMPDIR."""
    usual, caller = multiprocessing.spawn.get_preparation_data, multiprocessing.current_process()
    near = tempfile.gettempdir()

    def preparation(name: str) -> dict[str, Any]:
        return {} if name == __name__ else usual(name)

    with _STARTING, mock.patch.object(multiprocessing.spawn, "get_preparation_data", preparation):
        with mock.patch("tempfile.tempdir", near if len(near) <= LONGEST_SOCKET_FOLDER else "/tmp"):
            multiprocessing.util.get_temp_dir()
        _CONTEXT.set_forkserver_preload(["demograft.base.preload", forked.__name__])
        was_daemon, caller.daemon = caller.daemon, False
        try:
            process.start()
        finally:
            caller.daemon = was_daemon
