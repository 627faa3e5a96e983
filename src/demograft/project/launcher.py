"""Running the stages' commands with one shared start-up, so that they end when we say so or die."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from demograft.base.errors import DemograftError
from demograft.project import fork_server

Echo = Callable[[str], None]
# A command that a shell would pass on unchanged, so that a fork can run it in the shell's place.
PLAIN_MODULE = re.compile(r"python -m [\w.]+( +[\w./@:,=+-]+)*")
MISTAKE = "error: "  # A stage begins its last line with this when the user has made a mistake.
# DVC's advice after every stage, which is for a person at a terminal.
HINTS = ("To track the", "git add ", "To enable auto", "dvc config core.auto", "Use `dvc push`")


class ForkServer:
    """The process of `fork_server.py`. It starts on first use, and ends with this object."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._lock = env, threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None

    def send(self, kind: bytes, descriptors: Sequence[int]) -> None:
        with self._lock:
            if self._process is None or self._process.poll() is not None:
                self._requests, theirs = socket.socketpair()
                with theirs:
                    self._process = subprocess.Popen(
                        [sys.executable, "-P", fork_server.__file__],
                        stdin=theirs.fileno(),
                        stdout=subprocess.DEVNULL,
                        env=self._env,
                        start_new_session=True,
                    )
                weakref.finalize(self, _end, self._process, self._requests, os.getpid())
            socket.send_fds(self._requests, [kind], descriptors)


def _end(process: "subprocess.Popen[bytes]", requests: socket.socket, owner: int) -> None:
    requests.close()
    if os.getpid() == owner:  # and not a fork of the owner, which is ending
        process.kill()
        process.wait()


_servers: weakref.WeakValueDictionary[str, ForkServer] = weakref.WeakValueDictionary()


def server_for(env: Mapping[str, str]) -> ForkServer:
    """Return the server with these variables. The runs of a sweep thus share one."""
    return _servers.setdefault(json.dumps(dict(env), sort_keys=True), ForkServer(env))


def stage_environment(root: Path | None) -> dict[str, str]:
    """Return the variables for the commands of the project at `root`, or of any project."""

    def first(variable: str, folder: Path) -> str:
        return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))

    # dvc.yaml calls `python`, which has to be this one.
    env = os.environ | {"PATH": first("PATH", Path(sys.executable).parent), "PYTHONUNBUFFERED": "1"}
    if root and (root / "src/demograft").is_dir():  # or an editable install's would be imported
        env["PYTHONPATH"] = first("PYTHONPATH", root / "src")
    return env


class Launcher:
    """Runs commands, from any number of threads. Each line of their output goes to `echo`.

    A user's mistake raises `DemograftError`, and any other failure `ChildProcessError`.
    """

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._lock = dict(env), threading.Lock()
        self._server: ForkServer | None = server_for(env)
        self._running: set[socket.socket] = set()

    @property
    def stopped(self) -> bool:
        return self._server is None

    def stop(self) -> None:
        """End everything that runs, and start nothing more."""
        with self._lock:
            self._server = None
            for control in self._running:
                with suppress(OSError):
                    control.shutdown(socket.SHUT_RDWR)

    def run_line(self, line: str, folder: Path, echo: Echo, env: Mapping[str, str]) -> None:
        """Run a line of a stage's `cmd`, as DVC would, with these further variables."""
        parts = [part.strip() for part in line.split("&&")]
        if all(map(PLAIN_MODULE.fullmatch, parts)):
            for part in parts:
                self._run(fork_server.MODULE, part.split()[2:], folder, echo, env)
        else:
            # Like DVC, this takes the user's shell and keeps it from reading its start-up files.
            shell = os.environ.get("SHELL") or "/bin/sh"
            flags = {"zsh": ["--no-rcs"], "fish": ["--no-config"]}.get(Path(shell).name, [])
            self._run(fork_server.PROGRAM, [shell, *flags, "-c", line], folder, echo, env)

    def run_dvc(
        self, arguments: Sequence[str], folder: Path, echo: Echo, env: Mapping[str, str]
    ) -> list[str]:
        """Run a DVC command, and return the lines that it printed."""
        lines: list[str] = []

        def keep(line: str) -> None:
            lines.append(line)
            if not line.lstrip().startswith(HINTS):
                echo(line)

        # Without the flag, DVC gives up when another command holds its lock for 3 s.
        command = [sys.executable, "-m", "dvc", "--wait-for-lock", *arguments]
        self._run(fork_server.PROGRAM, command, folder, keep, env)
        return lines

    def _run(
        self, kind: bytes, command: Sequence[str], folder: Path, echo: Echo, env: Mapping[str, str]
    ) -> None:
        request = {"command": list(command), "folder": str(folder), "env": self._env | dict(env)}
        (control, their_control), (output, their_output) = socket.socketpair(), os.pipe()
        last, mistake, reply = "", None, b""
        with control, os.fdopen(output, errors="replace") as lines:
            try:
                with self._lock, their_control, os.fdopen(their_output, "wb"):
                    self._running.add(control)
                    if self._server:
                        self._server.send(kind, [their_output, their_control.fileno()])
                with suppress(ConnectionError):  # It was stopped, or the server has died.
                    control.sendall(json.dumps(request).encode() + b"\n")
                for last in filter(None, map(str.rstrip, lines)):
                    mistake = last.removeprefix(MISTAKE) if last.startswith(MISTAKE) else mistake
                    echo(last)
                with suppress(ConnectionError):
                    reply = control.recv(16)
            finally:
                with self._lock:
                    self._running.discard(control)
        status = int(reply or -signal.SIGKILL)
        name = " ".join([Path(command[0]).name, *command[1:]])
        if status and self.stopped:
            raise DemograftError(f"{name}: was cancelled.")
        if status and mistake:
            raise DemograftError(mistake)
        if status:
            cause = signal.strsignal(-status) if status < 0 else last or f"status {status}"
            raise ChildProcessError(f"{name} failed: {cause}")
