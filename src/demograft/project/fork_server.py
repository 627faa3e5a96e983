"""A program that imports the library once, and then forks a process for each command.

`launcher.py` runs this file by its path, so that it can serve any revision's library. That is why
it imports nothing from demograft until it is asked to.

Its standard input is a socket. Each byte that arrives there comes with two file descriptors: one
for the command's output, and a control socket. The request is a line of JSON on the control socket,
and the reply is the exit status. When the other end of that socket closes, whatever the reason,
the command is killed with all of its descendants.
"""

import atexit
import gc
import io
import json
import os
import runpy
import signal
import socket
import sys
import threading
from contextlib import suppress
from importlib import import_module

MODULE, PROGRAM = b"m", b"p"  # a request for `python -m`, and one for any other command
PRELOADED = ("check", "load", "train", "evaluate", "report")


def preload() -> None:
    # If the library cannot be imported, the stage meets the same error and reports it.
    with suppress(Exception):
        for name in PRELOADED:
            getattr(import_module("demograft"), name)
    gc.freeze()  # so that a fork does not copy these objects in order to look for garbage


def serve() -> list[str]:
    """Serve until the socket closes. Only a fork returns, with the command that it has to run."""
    requests, preloaded = socket.socket(fileno=os.dup(0)), False
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then clears the ended forks away.
    while True:
        kind, descriptors, _, _ = socket.recv_fds(requests, 1, 2)
        if not kind:
            os._exit(0)
        if kind == MODULE and not preloaded:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # An import may wait for a program.
            preload()
            preloaded = True
            signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        if os.fork() == 0:
            requests.close()
            return supervise(kind, *descriptors)
        for each in descriptors:
            os.close(each)


def supervise(kind: bytes, output: int, descriptor: int) -> list[str]:
    """Fork once more. The child returns its command, and the parent waits for it to end."""
    os.setsid()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    control = socket.socket(fileno=descriptor)
    with control.makefile("rb") as lines:
        line = lines.readline()
    if not line.endswith(b"\n"):
        os._exit(0)
    request = json.loads(line)
    if (child := os.fork()) == 0:
        control.close()
        for standard in (1, 2):
            os.dup2(output, standard)
        os.close(output)
        os.chdir(request["folder"])
        os.environ.clear()
        os.environ.update(request["env"])
        if kind == PROGRAM:
            signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # which Python ignores
            os.execvp(request["command"][0], request["command"])
        return list(request["command"])

    def kill_when_closed() -> None:
        with suppress(OSError):
            control.recv(1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=kill_when_closed).start()
    with suppress(OSError):
        control.sendall(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    os.killpg(0, signal.SIGKILL)  # A process that outlived the command would hold its output open.
    raise AssertionError("this process is in the group that it killed")


def run_module(command: list[str]) -> None:
    """Do what `python -m` does in a new interpreter."""
    # Every fork would otherwise draw the same numbers from these unseeded generators.
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    sys.argv[:] = command
    sys.path.insert(0, os.getcwd())  # noqa: PTH109
    runpy.run_module(command[0], run_name="__main__", alter_sys=True)


def is_finished(file: io.IOBase) -> bool:
    try:
        return file.closed or isinstance(file, io.StringIO | io.BytesIO) or not file.writable()
    except ValueError:  # It was detached from what it wrote into.
        return True


def end_at_once(succeeded: threading.Event) -> None:
    """End a fork as `multiprocessing` ends its own. Taking the shared modules apart would copy
    their memory, which takes longer than a short stage does. Python does it all the same if the
    command has failed, or has left a file open, whose last bytes may not be written yet."""
    files = [each for each in gc.get_objects() if issubclass(type(each), io.IOBase)]
    if not succeeded.is_set() or not all(map(is_finished, files)):
        return
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with suppress(Exception):
            stream.flush()
    os._exit(0)


if __name__ == "__main__":
    # This is the first handler to be registered, and so the last to run.
    atexit.register(end_at_once, succeeded := threading.Event())
    run_module(serve())
    succeeded.set()
