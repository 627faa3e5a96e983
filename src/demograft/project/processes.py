"""Commands whose whole process tree ends when we say so, or when we die."""

import contextlib
import os
import signal
import subprocess
import threading
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

# Killing dvc alone would leave its stage running. So the command gets a process group, and in it a
# watcher that kills the group when its input, a pipe that only we hold open, comes to its end.
WATCHED = 'exec 3<&0 </dev/null; (read _ <&3; kill -KILL 0) >/dev/null 2>&1 & exec "$@" 3<&-'


class Processes:
    def __init__(self) -> None:
        self._running: set[int] = set()
        self._lock = threading.Lock()
        self.stopped = False

    def run(
        self,
        command: Sequence[str],
        folder: Path,
        env: Mapping[str, str],
        echo: Callable[[str], None],
    ) -> int:
        """Run `command`, pass each line of its output to `echo`, and return its exit status."""
        with self._lock:
            if self.stopped:
                return -signal.SIGKILL
            process = subprocess.Popen(
                ["/bin/sh", "-c", WATCHED, "sh", *command],
                cwd=folder,
                env=env,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                start_new_session=True,
            )
            self._running.add(process.pid)
        assert process.stdout is not None
        # A stage that outlives a killed dvc would hold the output open, and us with it.
        reaper = threading.Thread(target=self._reap, args=[process], daemon=True)
        reaper.start()
        try:
            for line in process.stdout:
                if line.strip():
                    echo(line.rstrip())
            return process.wait()
        finally:
            self._end(process.pid)
            reaper.join()
            process.__exit__(None, None, None)

    def stop(self) -> None:
        """End everything that runs, and start nothing more."""
        with self._lock:
            self.stopped = True
            groups = list(self._running)
        for group in groups:
            self._end(group)

    def _reap(self, process: subprocess.Popen[str]) -> None:
        process.wait()
        self._end(process.pid)

    def _end(self, group: int) -> None:
        with self._lock, contextlib.suppress(ProcessLookupError):
            if group in self._running:
                self._running.remove(group)
                os.killpg(group, signal.SIGKILL)
