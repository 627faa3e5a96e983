"""Running a block of commands from the manual, without a new interpreter for each `demograft`."""

import io
import logging
import os
import shlex
from contextlib import redirect_stdout
from unittest import mock

import pytest
from helpers import run

from demograft.base.progress import log
from demograft.cli import main


def follow(commands):
    """Run each line in the current folder, and return all that a terminal would show.

    A `cd` lasts, so call `monkeypatch.chdir` first, which goes back after the test.
    """
    output = io.StringIO()
    for line in commands.replace("\\\n", "").splitlines():
        if line.startswith("demograft "):
            _call_main(shlex.split(line, comments=True), output)
        elif line.startswith("cd "):
            os.chdir(line.removeprefix("cd "))
        else:
            done = run("bash", "-ec", line)
            output.write(done.stderr + done.stdout)
    return output.getvalue()


def _call_main(arguments, output):
    level = log.level
    with (
        mock.patch("sys.argv", arguments),
        mock.patch.object(log, "handlers", [logging.StreamHandler(output)]),
        redirect_stdout(output),
        pytest.raises(SystemExit) as stop,
    ):
        main()
    log.setLevel(level)
    assert stop.value.code == 0, output.getvalue()
