"""`audit`: what a file holds, and whether the simulator agrees with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from demograft.base.machine import worker_count
from demograft.base.paths import as_paths
from demograft.demonstrations.episodes import consecutive_plan, endings
from demograft.demonstrations.examine import Examined, examine, open_recordings
from demograft.demonstrations.findings import findings
from demograft.demonstrations.settings import LoadSettings
from demograft.formats.source import BLOCK_ROWS

FORMAT_VERSION = 1
SUMMED = (
    "rows", "clipped_rows", "inexact_rows", "out_of_bounds_rows", "unusable_rows",
    "disagreeing_state_rows", "labelled_rows",
)  # fmt: skip


def audit(
    files: Sequence[Path | str] | Path | str,
    *,
    env: str,
    env_args: Mapping[str, Any] | None = None,
    keys: Mapping[str, str] | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Check demonstration files against the simulator. Nothing is written.

    Returns totals, and under `files` each file's own figures with its `findings` in plain words.
    """
    options, threads = LoadSettings.parse({"keys": keys or {}}), worker_count(workers)
    with ExitStack() as resources:
        recordings = open_recordings(
            as_paths(files, "files"), env, env_args, options.keys, resources
        )
        return summarise([examine(each, threads) for each in recordings], threads)


def summarise(examined: list[Examined], threads: int) -> dict[str, Any]:
    files = [_figures(each, threads) for each in examined]
    for figures, each in zip(files, examined):
        figures["findings"] = findings(figures, each)
    unordered = [each for each in examined if each.ends is None]
    ordered = [each for each in files if each["ordering"] == "consecutive"]
    shifted = [each for each in files if each["action_shift"]]
    versions = {each["better_env"] for each in files} - {None}
    errors = [each["replay_error"] for each in files if each["replay_error"] is not None]
    return {
        "format_version": FORMAT_VERSION,
        "env": examined[0].recording.task.spec.env,
        **{name: sum(each[name] for each in files) for name in SUMMED},
        "distinct_rows": _distinct(examined) if len(files) > 1 else files[0]["distinct_rows"],
        "episodes": sum(each["episodes"] for each in ordered) + _distinct(unordered),
        "ordering": "unordered" if unordered else "consecutive",
        "action_shift": max(shifted, key=lambda each: each["rows"])["action_shift"]
        if shifted
        else 0,
        "replay_error": max(errors, default=None),
        "better_env": versions.pop() if len(versions) == 1 else None,
        "files": files,
    }


def _distinct(examined: list[Examined]) -> int:
    if not examined:
        return 0
    hashes = np.sort(np.concatenate([each.scan.hashes for each in examined]))
    return 1 + int(np.count_nonzero(np.diff(hashes)))


def _figures(examined: Examined, threads: int) -> dict[str, Any]:
    recording, counts, replay = examined.recording, examined.scan.counts, examined.replay
    distinct = _distinct([examined])
    return {
        "file": recording.name,
        "format": recording.source.format,
        "rows": int(recording.count.sum()),
        "distinct_rows": distinct,
        "ordering": "unordered" if examined.ends is None else "consecutive",
        "episodes": distinct,
        **_episode_figures(examined, threads),
        "action_shift": replay.shift,
        "clipped_rows": counts["clipped"],
        "inexact_rows": counts["inexact"],
        "out_of_bounds_rows": counts["out_of_bounds"],
        "unusable_rows": counts["unusable"],
        "stored_state_rows": counts["stored"],
        "disagreeing_state_rows": counts["disagreeing"],
        "labelled_rows": int(recording.count[~np.isnan(recording.confidence)].sum()),
        "rows_without_reward": int(recording.count[np.isnan(recording.reward)].sum()),
        "replayed_rows": replay.rows,
        "replay_error": replay.error,
        "replay_error_as_stored": replay.error_as_stored,
        "reward_error": replay.reward_error,
        "better_env": replay.better_env,
    }


def _episode_figures(examined: Examined, threads: int) -> dict[str, Any]:
    recording, ends = examined.recording, examined.ends
    if ends is None:  # only the rows that the file flags are judged; the rest may be many
        rows = np.flatnonzero(recording.terminated | recording.truncated)
        return _ending_figures(examined, rows, np.ones(len(rows), int), 0, threads)
    plan = consecutive_plan(recording, ends, examined.replay.shift, examined.replay.reward_shift)
    places = np.flatnonzero(plan.last)
    lengths, total = np.diff(places, prepend=-1), float(recording.reward.sum(dtype=np.float64))
    return {
        "episodes": int(ends.sum()),
        "unmarked_ends": int((ends & ~recording.ends).sum()),
        **_ending_figures(examined, plan.rows[places], lengths, plan.shift, threads),
        "mean_return": total / int(ends.sum()) if np.isfinite(total) else None,
    }


def _ending_figures(
    examined: Examined, rows: np.ndarray, lengths: np.ndarray, shift: int, threads: int
) -> dict[str, int]:
    recording = examined.recording
    usable = examined.scan.usable[rows] & examined.scan.usable[rows + shift]
    rows, lengths = rows[usable], lengths[usable]
    says_how = "terminated" in recording.source.columns
    figures: Counter[str] = Counter()
    for start in range(0, max(1, len(rows)), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        ended = endings(recording, shift, rows[block], lengths[block], threads)
        masks = {
            "terminated_episodes": ended.terminated,
            "timeouts_marked_terminal": ended.marked & ~ended.terminated,
            "unmarked_terminations": ended.terminated & ~ended.marked & says_how,
            "simulated_final_observations": ended.simulated,
        }
        figures.update({name: int(mask.sum()) for name, mask in masks.items()})
    if examined.ends is None:
        del figures["terminated_episodes"], figures["simulated_final_observations"]
    return figures
