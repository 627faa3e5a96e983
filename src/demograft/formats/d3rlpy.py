"""The dumps of d3rlpy 2, with one HDF5 dataset for each column of each episode.

Episode 7 has `observations_7`, `actions_7`, `rewards_7` and one flag, `terminated_7`. Tuple
observations are `observations_7_0`, `observations_7_1` and so on.
"""

import re
from collections import defaultdict

import h5py
import numpy as np

from demograft.formats import hdf5
from demograft.formats.episodes import read_groups
from demograft.formats.source import Request, Source, Stored
from demograft.trajectories.schema import Rows

NUMBERED = re.compile(r"(.+?)_(\d+)(?:_(\d+))?")


def is_dump(file: h5py.File) -> bool:
    return hdf5.has_member(file, "columns") and hdf5.has_member(file, "num_episodes")


def read(request: Request, file: h5py.File) -> Source:
    groups: dict[int, dict[str, Stored]] = defaultdict(dict)
    for name, array in hdf5.stored(request, file).items():
        if match := NUMBERED.fullmatch(name):
            column, episode, part = match.groups()
            groups[int(episode)][column if part is None else f"{column}/{part}"] = array
    if len(groups) != (total := int(hdf5.checked(request, file["num_episodes"])[()])):
        raise request.refuse(f"has {len(groups):,} of its {total:,} episodes. Copy it again.")

    def with_timeout(name: str, episode: Rows) -> Rows:
        if "terminated" in episode and "truncated" not in request.keys:
            episode["truncated"] = np.array(episode["terminated"] == 0)
        return episode

    named = ((str(number), groups[number]) for number in sorted(groups))
    return read_groups(request, Source("d3rlpy"), named, with_timeout)
