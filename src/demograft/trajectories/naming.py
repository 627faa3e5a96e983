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


def number_in(name: str | None) -> int | None:
    """The number in an episode's name, such as "7", "demo_7" or "episode_007.npz"."""
    found = re.fullmatch(r"(?:[^\d]*[^\d-])?(\d{1,18})(?:\.[a-z]\w*)?", name or "", re.ASCII)
    return int(found[1]) if found else None


def places_of(
    wanted: Sequence[int | str], ids: np.ndarray, names: Iterable[str | None], where: str
) -> np.ndarray:
    """A whole number is one of the ascending `ids`. Other text is one of `names`, in any case.

    Where a file gives that number to another episode, "id:4" or "name:4" has to say which is meant.
    """
    names = list(names)
    by_name = defaultdict(list)
    for place, name in enumerate(names):
        if name:
            by_name[name.casefold()].append(place)
    places = []
    for text in (str(each).strip() for each in wanted):
        if number := re.fullmatch(r"(id:)?(\d{1,18})(?:[.,]0{1,2})?", text, re.ASCII):
            found = list(range(*np.searchsorted(ids, [int(number[2]), int(number[2]) + 1])))
            named = [] if number[1] else by_name.get(str(int(number[2])), [])
            if found and named and found[0] not in named and _are_of_one_file(by_name.values()):
                raise DemograftError(
                    f"{where}: {text} is the episode_id of the file's episode {names[found[0]]}, "
                    f"and the file's episode {text} has the episode_id {ids[named[0]]}. Say which "
                    f"you mean, as id:{text} or name:{text}."
                )
            found = found or named
        else:
            found = by_name.get(text.casefold()) or by_name.get(text.removeprefix("name:"), [])
        if not found:
            raise DemograftError(
                f"{where}: there is no episode {text[:80]!r}. `demograft episodes` lists them; the "
                f"ids go from {ids[0]} to {ids[-1]}."
            )
        if len(found) > 1:
            raise DemograftError(
                f"{where}: {text!r} is the name of episodes {ids[found[0]]} and {ids[found[1]]}. "
                f"Give its episode_id instead, as id:{ids[found[0]]}."
            )
        places += found
    return np.array(places, int)


def _are_of_one_file(places_by_name: Iterable[list[int]]) -> bool:
    """Merged files repeat their episodes' names. The pieces of a cut episode stand together."""
    return all(places[-1] - places[0] < len(places) for places in places_by_name)
