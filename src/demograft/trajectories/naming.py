"""Finding episodes by what a user calls them: an `episode_id`, or a name in the source file."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from demograft.base.errors import DemograftError
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, concatenate, take


def first_rows(table: Table, columns: Sequence[str]) -> Rows:
    """Those of `columns` that the table has, for the first row of each episode."""
    present = ["step", *(name for name in columns if name in table.columns)]
    return concatenate([take(each, each["step"] == 0) for each in table.batches(present)])


def find_episodes(table: Table, wanted: Sequence[int | str], where: str) -> np.ndarray:
    """The places of the `wanted` episodes among those of `table`."""
    rows = first_rows(table, ["episode_id", "source_episode"])
    return places_of(wanted, rows["episode_id"], rows.get("source_episode", ()), where)


def places_of(
    wanted: Sequence[int | str], ids: np.ndarray, names: Iterable[str | None], where: str
) -> np.ndarray:
    """A whole number is one of the ascending `ids`. Other text is one of `names`, in any case."""
    by_name = defaultdict(list)
    for place, name in enumerate(names):
        if name:
            by_name[name.casefold()].append(place)
    places = []
    for text in (str(each).strip() for each in wanted):
        if number := re.fullmatch(r"(\d{1,18})(?:[.,]0{1,2})?", text, re.ASCII):
            found = list(range(*np.searchsorted(ids, [int(number[1]), int(number[1]) + 1])))
        else:
            found = by_name.get(text.casefold(), [])
        if not found:
            raise DemograftError(
                f"{where}: there is no episode {text[:80]!r}. `demograft episodes` lists them; the "
                f"ids go from {ids[0]} to {ids[-1]}."
            )
        if len(found) > 1:
            raise DemograftError(
                f"{where}: {text!r} is the name of episodes {ids[found[0]]} and {ids[found[1]]}. "
                "Give its episode_id instead."
            )
        places += found
    return np.array(places, int)
