"""Pairing a Stable-Baselines3 model with its own `VecNormalize` file, and with no other.

A model that gets the wrong statistics, or none, still imports and then acts badly. So a file is
taken only on evidence, and a model that is known to need one is refused without it.
"""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.spec import TaskSpec
from demograft.interop.importers.vec_normalize import Statistics, Traces, read_statistics

CHECKPOINT = re.compile(r"(?P<prefix>.+)_(?P<steps>\d+)_steps")  # CheckpointCallback's names
WORD = re.compile(r"vec_?norm(?:alize)?", re.IGNORECASE)
ZOO_FILE, ZOO_BEST, ZOO_PREFIX = "vecnormalize.pkl", "best_model", "rl_model"
ADVICE = (
    "Name its file with --statistics FILE (teacher.statistics in params.yaml), or give "
    "--statistics none if its observations were not normalised."
)


def means_none(given: Path) -> bool:
    """The word `none` in the place of a file. A file of that name comes first."""
    return str(given).lower() == "none" and not given.exists()


def statistics_for(
    model: Path, data: Mapping[str, Any], task: TaskSpec, given: Path | None
) -> Statistics | None:
    """The statistics of the zip `model`, whose `data` has been read. None if it takes raw
    observations. `given` is the user's own choice, which is always followed."""
    traces = Traces.of(data)
    normalised = traces.normalised(task)
    if given is not None:
        if means_none(given):
            return None
        statistics = read_statistics(given, task)
        if normalised is False:
            log.warning(
                "%s: seems to have been trained without statistics such as %s.", model, given
            )
        return statistics

    nearby = _statistics_files(model.parent)
    if normalised is not False:
        path = _by_name(model, nearby) or _by_content(model, traces, nearby, task, normalised)
        if path is not None:
            log.info("%s: its observations are normalised by %s.", model, path)
            return read_statistics(path, task)
    if normalised:
        others = f" Nothing ties it to {nearby[0].name}, which lies beside it." if nearby else ""
        raise DemograftError(
            f"{model}: was trained with VecNormalize, and its statistics were not found.{others} "
            f"{ADVICE}"
        )
    if nearby:
        log.warning("%s: is imported without %s, which is not its own.", model, nearby[0].name)
    elif normalised is None:
        log.info("%s: has no VecNormalize file, so observations are taken as they are.", model)
    return None


def _statistics_files(folder: Path) -> list[Path]:
    return sorted(each for each in folder.glob("*.pkl") if WORD.search(each.stem))


def _words(name: str) -> list[str]:
    """The words of a file's name, less "vecnormalize"."""
    return re.findall(r"[^\W_]+", WORD.sub("_", name).lower())


def _by_name(model: Path, nearby: list[Path]) -> Path | None:
    """The file that a tool's naming gives to this very model."""
    # CheckpointCallback writes PREFIX_vecnormalize_N_steps.pkl beside PREFIX_N_steps.zip. People
    # name such pairs likewise, as in ppo.zip and ppo_vecnormalize.pkl.
    named = [each for each in nearby if _words(each.stem) == _words(model.stem)]
    # The RL Zoo writes RUN/ENV.zip, RUN/best_model.zip and RUN/rl_model_N_steps.zip, and keeps the
    # statistics for all of them in RUN/ENV/vecnormalize.pkl.
    own_folder = model.parent / model.stem
    named = named or [each for each in _statistics_files(own_folder) if not _words(each.stem)]
    checkpoint = CHECKPOINT.fullmatch(model.stem)
    if model.stem == ZOO_BEST or (checkpoint and checkpoint["prefix"] == ZOO_PREFIX):
        named = named or sorted(model.parent.glob(f"*-v[0-9]*/{ZOO_FILE}"))
    if len(named) > 1:
        raise DemograftError(f"{model}: both {named[0]} and {named[1]} could be its own. {ADVICE}")
    return named[0] if named else None


def _by_content(
    model: Path, traces: Traces, nearby: list[Path], task: TaskSpec, normalised: bool | None
) -> Path | None:
    """Among the files whose names give them to no model: one that was saved at the same step as
    this model, or else a plain `vecnormalize.pkl` that can belong only to this model's run."""
    neighbours = [each for each in sorted(model.parent.glob("*.zip")) if each != model]
    taken = [_words(each.stem) for each in neighbours]
    free = [each for each in nearby if _words(each.stem) not in taken]
    candidates = {path: found for path in free if (found := _read_if_fitting(path, task))}
    for path, candidate in candidates.items():
        if traces.saved_with(candidate):
            return path

    plain = [each for each in free if not _words(each.stem)]
    if not plain:
        return None
    statistics = candidates.get(plain[0])
    # The other models here that could own the file. Those with a file of their own name cannot.
    named = [_words(each.stem) for each in nearby]
    others = [Traces.read(each) for each in neighbours if _words(each.stem) not in named]
    rivals = [each for each in others if each and each.normalised(task) is not False]
    if statistics is None:  # damaged or of another task, which reading it again will report
        return None if rivals else plain[0]
    if owners := [each for each in rivals if each.saved_with(statistics)]:
        return plain[0] if any(each.started == traces.started for each in owners) else None
    if not normalised and traces.looks_raw_beside(statistics):
        return None
    alone = len(plain) == 1 and all(each.started == traces.started for each in rivals)
    # A model that was never trained has no observations that could speak for or against the file.
    if alone and (normalised or traces.last is None):
        return plain[0]
    raise DemograftError(f"{model}: cannot tell whether {plain[0].name} is its own. {ADVICE}")


def _read_if_fitting(path: Path, task: TaskSpec) -> Statistics | None:
    try:
        return read_statistics(path, task)
    except DemograftError:
        return None
