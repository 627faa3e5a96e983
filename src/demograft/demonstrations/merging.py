"""Making sure that a column means the same in all the files of one table."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from demograft.base.errors import DemograftError
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.marks import step_seconds
from demograft.demonstrations.recording import Recording
from demograft.formats.names import shown, tidy
from demograft.formats.source import Column, Source

ROLES = ("observation", "action")
PLAINLY = 8  # times as large in most columns, which no difference in skill or scene explains
UNIT_FACTORS = (math.degrees(1), 100, 1000)  # degrees, centimetres or percent, and millimetres
AS_THEY_ARE = (
    "To merge them as they are, pass --accept-mismatch (in params.yaml: load.accept_mismatch)."
)


@dataclass(frozen=True)
class Permuted:
    """A column whose rows are flat, with their values in another order."""

    column: Column
    order: list[int]

    @property
    def shape(self) -> tuple[int, int]:
        return self.column.shape[0], len(self.order)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(self.column.dtype)

    def __getitem__(self, rows: slice) -> np.ndarray:
        return np.reshape(self.column[rows], (-1, len(self.order)))[:, self.order]


def value_names(sources: Sequence[Source]) -> dict[str, list[str]]:
    """The names of a table's values. A file that describes its spaces sets their order, or else
    the first file that has names."""
    ranked = sorted(sources, key=lambda each: each.task is None)
    return {k: v for each in reversed(ranked) for k, v in each.value_names.items() if v}


def aligned(sources: list[Source]) -> list[Source]:
    """The sources with their values in one order, wherever they have the same names for them."""
    due = value_names(sources)
    return [each if each.task or each.is_own else _in_order(each, due) for each in sources]


def _in_order(source: Source, due: dict[str, list[str]]) -> Source:
    columns, names = dict(source.columns), dict(source.value_names)
    for role, own in source.value_names.items():
        places, wanted = {name: place for place, name in enumerate(_tidy(own))}, _tidy(due[role])
        if _tidy(own) != wanted and sorted(places) == sorted(wanted) and len(places) == len(own):
            for each in {role, f"next_{role}"} & columns.keys():
                columns[each] = Permuted(columns[each], [places[name] for name in wanted])
            names[role] = due[role]
    return replace(source, columns=columns, value_names=names)


def _tidy(names: Sequence[str]) -> list[str]:
    return [tidy(name) for name in names]


def frame_rate(file: Inspection) -> float | None:
    """Rows a second, as the file says it or else its timestamps do."""
    if "fps" in file.recording.source.origin:
        return float(file.recording.source.origin["fps"])
    # A simulator's log may hold the time of day, and a slower clock may count milliseconds.
    seconds = None if file.task.installed else step_seconds(file.recording)
    return round(1 / seconds) if seconds and seconds < 0.9 else None


def require_alike(files: Sequence[Inspection]) -> None:
    """Refuse files that no simulator has checked, if their names, rates or units differ."""
    for role in ROLES:
        named = [each.recording for each in files if each.recording.source.value_names.get(role)]
        for each in named[1:]:
            own, due = (one.source.value_names[role] for one in (each, named[0]))
            if _tidy(own) != _tidy(due):
                raise each.refuse(
                    f"its {role} has the values [{shown(own)}], and that of {named[0].path} has "
                    f"[{shown(due)}]. Give them the same names. {AS_THEY_ARE}"
                )
    timed = [(each.recording, rate) for each in files if (rate := frame_rate(each))]
    for each, rate in timed[1:]:
        if not math.isclose(rate, timed[0][1], rel_tol=0.2):
            raise each.refuse(
                f"has {rate:g} frames a second, and {timed[0][0].path} has {timed[0][1]:g}, so an "
                f"action does not mean the same in both. Resample one. {AS_THEY_ARE}"
            )
    recorded = [part for each in files for part in _parts(each) if len(part.rows) >= FEWEST_ROWS]
    sizes = [_sizes(each) for each in recorded] if len(recorded) > 1 else []
    for part, size in zip(recorded[1:], sizes[1:]):
        if found := _other_units({role: size[role] / sizes[0][role] for role in ROLES}):
            raise DemograftError(
                f"{part.name}: its {found[0]} has values {found[1]:.3g} times as large as those of "
                f"{recorded[0].name}, so their units differ, as degrees and radians do. Convert "
                f"one. {AS_THEY_ARE}"
            )


class Part(NamedTuple):
    """Some rows of a file, or of one of the files in a folder of episodes."""

    name: str
    recording: Recording
    rows: np.ndarray


def _parts(file: Inspection) -> Iterator[Part]:
    recording, usable = file.recording, file.scan.usable
    if not (recording.source.format.startswith("folder") and recording.source.episode_names):
        yield Part(str(recording.path), recording, (rows := file.sample())[usable[rows]])
        return
    for rows in np.split(np.arange(recording.rows), recording.firsts[1:]):
        name = recording.source.episode_names[int(recording.labels["episode"][rows[0]])]
        yield Part(str(recording.path / name), recording, rows[usable[rows]])


def _sizes(part: Part) -> dict[str, np.ndarray]:
    """For each role, the largest size and the spread of each column; NaN where it is constant."""
    sizes = {}
    for role in ROLES:
        values = part.recording.fetch(role, part.rows)
        both = np.array([np.abs(values).max(axis=0), np.ptp(values, axis=0)])
        sizes[role] = np.where(both[1] > 0, both, np.nan)
    return sizes


def _other_units(ratios: dict[str, np.ndarray]) -> tuple[str, float] | None:
    """The role whose units differ and the factor, given the ratios of two files' `_sizes`.

    Most observations are far apart, or some columns are apart by the very factor between two units.
    Actions alone may be far apart where one demonstrator hardly moved.
    """
    logs = {role: np.log(each) for role, each in ratios.items()}
    judged = {role: np.isfinite(each[0]).sum() for role, each in logs.items()}
    for sign in (1, -1):
        far = (sign * logs["observation"] > np.log(PLAINLY)).all(axis=0)
        if far.sum() > max(1, judged["observation"] / 2):
            return "observation", float(np.median(ratios["observation"][0, far]))
    for factor in (*UNIT_FACTORS, *(1 / each for each in UNIT_FACTORS)):
        fits = {k: (np.abs(v - np.log(factor)) < np.log(1.5)).all(axis=0) for k, v in logs.items()}
        # A joint that is commanded and observed shows its unit twice.
        shown_twice = len({*map(len, fits.values())}) == 1 and np.all([*fits.values()], 0).any()
        for role in ROLES:
            if shown_twice or fits[role].sum() > max(1, judged[role] / 2.5):
                return role, factor
    return None
