"""Progress bars and log lines. Both go to standard error."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress

log = logging.getLogger("demograft")

SECONDS_BETWEEN_LINES = 10


def show_log() -> None:
    """For programs: print this package's log."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False  # A simulator may give the root logger a handler too.


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances a bar, or logs a line now and then without a terminal."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(description), total=total, completed=done)
            yield lambda amount: bar.advance(task, amount)
        return

    last_line = time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, last_line
        done += amount
        if time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            log.info("%s: %s of %s", description, f"{done:,}", f"{total:,}")
            last_line = time.monotonic()

    yield advance
