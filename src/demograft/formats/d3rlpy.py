"""The dumps of d3rlpy 2, with one HDF5 dataset for each column of each episode.

Episode 7 has `observations_7`, `actions_7`, `rewards_7` and one flag, `terminated_7`. Tuple
observations are `observations_7_0`, `observations_7_1` and so on.
"""

import re
from collections import defaultdict
from collections.abc import Iterator

import h5py
import numpy as np

from demograft.formats import hdf5
from demograft.formats.layouts import join_episodes
from demograft.formats.source import Request, Source
from demograft.trajectories.schema import Rows

NUMBERED = re.compile(r"(.+?)_(\d+)(?:_(\d+))?")


def is_dump(file: h5py.File) -> bool:
    return hdf5.has_member(file, "columns") and hdf5.has_member(file, "num_episodes")


def read(request: Request, file: h5py.File) -> Source:
    stored: dict[int, dict[str, h5py.Dataset]] = defaultdict(dict)
    for name, dataset in hdf5.datasets(file).items():
        if match := NUMBERED.fullmatch(name):
            column, episode, part = match.groups()
            stored[int(episode)][column if part is None else f"{column}/{part}"] = dataset
    if len(stored) != (total := int(hdf5.checked(request, file["num_episodes"])[()])):
        raise request.refuse(f"has {len(stored):,} of its {total:,} episodes. Copy it again.")
    source = Source("d3rlpy", {}, episode_names=[str(number) for number in sorted(stored)])

    def episodes() -> Iterator[Rows]:
        for number in sorted(stored):
            episode = hdf5.read_episode(request, source, stored[number])
            if "terminated" in episode and "truncated" not in request.keys:
                episode["truncated"] = np.logical_not(episode["terminated"])
            yield episode

    source.columns = join_episodes(request, episodes())
    return source
