"""Progress bars and log lines. Both go to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console, Group
from rich.live import Live
from rich.markup import escape
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.text import Text

log = logging.getLogger("demograft")

SECONDS_BETWEEN_LINES = 10


def show_log() -> None:
    """For programs: print this package's log."""
    if not log.handlers:
        log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False  # A simulator may give the root logger a handler too.


@contextmanager
def progress(
    description: str, total: int, done: int = 0, unit: str = ""
) -> Iterator[Callable[..., float]]:
    """Yield a function that advances a bar, or logs a line now and then without a terminal. It
    takes the amount, and optionally a note on how the work is going. It returns the seconds that
    are left."""
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn(), TextColumn(unit))
    bar, below = Progress(*columns, console=console), Text()  # A note would crowd the bar out.
    task = bar.add_task(escape(description), total=total, completed=done)
    began, first = time.monotonic(), done
    last_line = began

    def advance(amount: int, note: str = "") -> float:
        nonlocal done, last_line
        done += amount
        left = (time.monotonic() - began) * max(0, total - done) / max(1, done - first)
        if console.is_terminal:
            bar.advance(task, amount)
            below.plain = note
        elif time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
            count = f"{done:,} of {total:,} {unit}".rstrip()
            if first < done < total:
                count += f", with {timedelta(seconds=round(left))} to go"
            log.info("%s: %s%s", description, count, note and f"; {note}")
            last_line = time.monotonic()
        return left

    live = Live(Group(bar, below), console=console, transient=True, redirect_stdout=False)
    with live if console.is_terminal else nullcontext(), ExitStack() as ending:
        # While it is live, sys.stderr writes above the bar, which would otherwise erase a line.
        for each in log.handlers if console.is_terminal else ():
            if type(each) is logging.StreamHandler and (earlier := each.setStream(sys.stderr)):
                ending.callback(each.setStream, earlier)
        yield advance
