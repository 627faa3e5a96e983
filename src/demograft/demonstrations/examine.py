"""Opening files for a task and examining each: the work that `audit` and `load` share."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.paths import short_names
from demograft.demonstrations.episodes import find_ends
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.replay import Replay, replay
from demograft.demonstrations.scan import Scan, scan
from demograft.formats.registry import read_source
from demograft.formats.source import Request
from demograft.simulation.restoring import POOR_REPLAY
from demograft.simulation.tasks import is_registered, make_task
from demograft.simulation.verification import restore_fault


@dataclass
class Examined:
    recording: Recording
    scan: Scan
    replay: Replay
    ends: np.ndarray | None  # the last row of each episode; None if the rows are unordered


def open_recordings(
    paths: Sequence[Path],
    env: str,
    env_args: Mapping[str, Any] | None,
    keys: Mapping[str, str],
    resources: ExitStack,
) -> list[Recording]:
    # An environment that is not installed has to wait for a file that describes it.
    task = make_task(env, env_args) if is_registered(env) else None
    spec = task.spec if task else None
    sources = [read_source(Request(path, keys, resources, spec)) for path in paths]
    described = next((each.task for each in sources if each.task), None)
    task = task or make_task(env, env_args, described)
    for path, source in zip(paths, sources):
        own = source.task
        if own and is_registered(own.env) and own.family != task.spec.family:
            raise DemograftError(f"{path}: was made for {own.env}, not {env}. Check --env.")
        if own:
            own.require_order(task.spec, path)
    recordings = [Recording(*each, task) for each in zip(paths, short_names(paths), sources)]
    with_states = [each for each in recordings if each.replays]
    if with_states and (fault := restore_fault(task)):
        for each in with_states:
            each.replays, each.restore_fault = False, fault
    return recordings


def examine(recording: Recording, threads: int) -> Examined:
    scanned = scan(recording)
    replayed = replay(recording, scanned, threads)
    if recording.task.robot is None and (replayed.error or 0) > POOR_REPLAY:
        recording.replays = False  # so that nothing is filled in from such states
    ends = find_ends(recording, scanned, replayed, threads) if replayed.consecutive else None
    return Examined(recording, scanned, replayed, ends)
