"""A user's ratings of whole episodes: a small CSV with an episode and a rating on each line."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from demograft.base.errors import reading
from demograft.formats import text
from demograft.formats.cells import Cells
from demograft.formats.names import tidy
from demograft.formats.source import Request
from demograft.trajectories.naming import places_of

# Of several such columns, the one that comes first here is read.
EPISODE_NAMES = (
    "episode_id", "episode", "episode_index", "id", "source_episode", "demo", "trajectory", "name",
)  # fmt: skip
RATING_NAMES = ("rating", "label", "confidence", "conf", "score", "quality")
ROW_NAMES = {"step", "timestep"}  # a file with one of these labels rows
WORDS = {"good": "1", "yes": "1", "true": "1", "bad": "0", "no": "0", "false": "0"}
MOST_LINES = 200_000
ADVICE = "Give a number from 0 to 1, or good or bad."


class Ratings(NamedTuple):
    request: Request
    episodes: list[str]
    values: np.ndarray  # NaN where the cell is empty
    lines: list[int]

    def of(self, ids: np.ndarray, names: Iterable[str | None]) -> np.ndarray:
        """The rating of each of the episodes with these ids and source names, or NaN."""
        found = np.full(len(ids), np.nan)
        places = places_of(self.episodes, ids, names, str(self.request.path))
        for place, value, line in zip(places, self.values, self.lines):
            if np.isnan(found[place]):
                found[place] = value
            elif abs(found[place] - value) > 0:
                raise self.request.refuse(
                    f"line {line} rates episode {ids[place]} again, and differently. Keep one."
                )
        return found


def read_ratings(request: Request, rows: int | None = None) -> Ratings | None:
    """None if the file is not of this kind. It may then have a label for each of `rows` rows."""
    with reading(request.path, "episode ratings"):
        with request.path.open("rb") as file:
            if file.read(6).startswith((b"\x93NUMPY", b"PAR1")):
                return None
        if (dialect := text.find_header(request, _role)) is None:
            return None
        names = [tidy(each) for each in dialect.header]
        episode = next((name for name in EPISODE_NAMES if name in names), None)
        rating = next((name for name in RATING_NAMES if name in names), None)
        if episode is None or rating is None or ROW_NAMES.intersection(names):
            return None
        body = text.read_cells(request, dialect, MOST_LINES)
        episodes = [row[names.index(episode)].strip() for _, row in body]
        cells = [row[names.index(rating)].strip() for _, row in body]
        # A file of row labels may name each row's episode too.
        repeats = len(body) in (rows, MOST_LINES + 1) or 2 * len(set(episodes)) <= len(body)
        if rows is not None and {"confidence", "conf"} & set(names) and repeats:
            return None
        if len(body) > MOST_LINES:
            raise request.refuse(f"has more than {MOST_LINES:,} ratings. Give scores as Parquet.")
        if twice := [name for name in (episode, rating) if names.count(name) > 1]:
            raise request.refuse(f"has two columns named {twice[0]}. Remove one.")
        lines = [line for line, _ in body]
        if "" in episodes:
            raise request.refuse(f"line {lines[episodes.index('')]} names no episode. Remove it.")
        return Ratings(request, episodes, _values(request, cells, lines, rating), lines)


def _role(name: str) -> str | None:
    return tidy(name) if tidy(name) in (*EPISODE_NAMES, *RATING_NAMES) else None


def _values(request: Request, texts: list[str], lines: list[int], column: str) -> np.ndarray:
    cells, percent = Cells(request), np.array([each.endswith("%") for each in texts], bool)
    plain = [WORDS.get(each.lower(), each.removesuffix("%")) for each in texts]
    for line, each in zip(lines, plain):
        if re.fullmatch(r"(?!n/?a|none|null)[^\W\d_][^\d]*", each.lower()):
            raise request.refuse(f"line {line} has the rating {each[:40]!r}. {ADVICE}")
    values = cells.numbers(plain, lines, column) / np.where(percent, 100, 1)
    cells.finish()
    if (bad := np.flatnonzero((values < 0) | (values > 1))).size:
        raise request.refuse(f"line {lines[bad[0]]} has the rating {texts[bad[0]]}. {ADVICE}")
    if np.isnan(values).all():
        raise request.refuse(f"rates no episode. {ADVICE}")
    return values
