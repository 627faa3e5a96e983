"""The repairs: each mends one way in which loggers write files, and says how much it changed."""

from typing import NamedTuple


class Repair(NamedTuple):
    name: str
    rows: int  # that it changed, moved or dropped
    text: str
    level: str = "warning"


def rows_out(lag: int) -> str:
    """Where a column is, if its row i + lag belongs to row i."""
    return f"{'one row' if abs(lag) == 1 else f'{abs(lag)} rows'} {'late' if lag > 0 else 'early'}"
