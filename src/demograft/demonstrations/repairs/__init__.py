"""The repairs: each mends one way in which loggers write files, and says how much it changed."""

from typing import NamedTuple


class Repair(NamedTuple):
    name: str
    rows: int  # that it changed, moved or dropped
    text: str
    level: str = "warning"
