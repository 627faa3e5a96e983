"""A folder with an episode in each file, such as ALOHA's `episode_0.hdf5`, `episode_1.hdf5`..."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from demograft.base.errors import reading
from demograft.base.paths import natural_order, readable
from demograft.formats.episodes import Episode, in_memory, join_episodes, take_names
from demograft.formats.lerobot import INFO as LEROBOT_INFO
from demograft.formats.names import action_group, shown
from demograft.formats.source import NoRows, Request, Source, Stored
from demograft.formats.trees import read_tree

SUFFIXES = (".hdf5", ".h5", ".npz", ".npy", ".pkl", ".pickle", ".csv", ".tsv", ".parquet", ".zarr")


def read(request: Request, read_file: Callable[[Request], Source]) -> Source:
    """The files of the commonest kind are read, since statistics or notes may lie beside them."""
    folder = request.path
    found = sorted((each.relative_to(folder) for each in folder.rglob("*")), key=natural_order)
    found = [each for each in found if not any(part[0] in "._" for part in each.parts)]
    if inner := [each.parents[1] for each in found if each.match(LEROBOT_INFO)]:
        raise request.refuse(f"holds the dataset {inner[0]}. Name each dataset's own folder.")
    if not (found := [each for each in found if each.suffix.lower() in SUFFIXES]):
        raise request.refuse(
            f"is a folder with no dataset of a known kind, and no {', '.join(SUFFIXES)} files. "
            "Name a dataset's own folder, or the files."
        )
    kinds = [each.suffix for each in found]
    suffix = max(dict.fromkeys(kinds), key=kinds.count)
    files = [each for each in found if each.suffix == suffix]
    if suffix == ".npy" and any(action_group(each.stem, request.keys) == "" for each in files):
        return _named_arrays(request, files)
    hashed = () if suffix == ".zarr" else (f"*{suffix}", "*.json")  # ManiSkill's are read too
    source = Source(f"folder of {suffix} files", hashed=hashed)
    if others := [readable(each) for each in found if each.suffix != suffix]:
        source.warnings.append(
            f"Only its {suffix} files are read, and not {shown(others)}. If those hold episodes "
            "too, name them after the folder."
        )
    is_named_by_folder = len(files) > 1 and len({each.name for each in files}) == 1

    def episodes() -> Iterator[Episode]:
        for file in files:
            named_by = file.parent if is_named_by_folder else file.with_suffix("")
            name = readable(named_by.as_posix())
            with ExitStack() as resources:  # so that only one file is open at a time
                here = replace(request, path=folder / file, resources=resources, one_episode=True)
                try:
                    own = read_file(here)
                except NoRows:
                    yield here, name, {}
                    continue
                if not source.names:
                    source.value_names, source.origin = own.value_names, own.origin
                _require_alike(here, own, source, folder / files[0])
                take_names(here, source, own)
                yield from _episodes(here, own, name)

    return join_episodes(request, source, episodes())


def _named_arrays(request: Request, files: list[Path]) -> Source:
    """Files such as `actions.npy` hold an array each, and not an episode."""
    arrays = {}
    for file in files:
        with reading(request.path / file, "a NumPy array"):
            mapped = partial(np.load, request.path / file, "r")
            stored = Stored.made(mapped)._replace(open=mapped)  # so that the file is not held open
        arrays[readable(file.with_suffix("").as_posix())] = stored
    return read_tree(request, "folder of .npy arrays", arrays)


def _require_alike(request: Request, own: Source, source: Source, first: Path) -> None:
    advice = "Name the files themselves, and not their folder."
    if own.inner_axis and any(each.shape[0] > own.inner_axis for each in own.columns.values()):
        raise request.refuse(f"holds several episodes or environments side by side. {advice}")
    if own.value_names != source.value_names or own.is_own:
        raise request.refuse(f"describes its values otherwise than {first.name} does. {advice}")


def _episodes(request: Request, own: Source, name: str) -> Iterator[Episode]:
    """A file that numbers several episodes keeps them apart."""
    with reading(request.path, own.format):
        arrays = in_memory(request, own.columns)
    labels = np.ravel(arrays.get("episode", ()))
    edges = [0, *(np.flatnonzero(labels[1:] != labels[:-1]) + 1), len(labels)]
    if len(edges) == 2:
        yield request, name, arrays
        return
    for start, stop in pairwise(edges):
        label = own.episode_names[labels[start]] if own.episode_names else labels[start]
        rows = {k: v[start:stop] if v.shape[:1] == labels.shape else v for k, v in arrays.items()}
        yield request, f"{name}/{label}", rows
