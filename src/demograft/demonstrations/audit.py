"""`audit`: what a file holds, and whether the simulator agrees with it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from demograft.base.machine import worker_count
from demograft.base.paths import as_paths
from demograft.demonstrations.examine import AuditResult, examine
from demograft.demonstrations.figures import count_distinct, file_figures
from demograft.demonstrations.findings import findings
from demograft.demonstrations.opening import open_recordings
from demograft.demonstrations.settings import LoadSettings

FORMAT_VERSION = 1
SUMMED = (
    "rows", "clipped_rows", "inexact_rows", "out_of_bounds_rows", "unusable_rows",
    "disagreeing_state_rows", "labelled_rows", "restorable_rows",
)  # fmt: skip


def audit(
    files: Sequence[Path | str] | Path | str,
    *,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    keys: Mapping[str, str] | None = None,
    workers: int | None = None,
) -> dict[str, Any]:
    """Check demonstration files against the simulator or, without `env`, only their structure.
    robosuite's files name their own task. Nothing is written.

    Returns totals, and under `files` each file's own figures with its `findings` in plain words.
    """
    options, threads = LoadSettings.parse({"keys": keys or {}}), worker_count(workers)
    with ExitStack() as resources:
        recordings = open_recordings(
            as_paths(files, "files"), env, env_args, options.keys, resources, success
        )
        return summarise([examine(each, threads) for each in recordings])


def summarise(results: list[AuditResult]) -> dict[str, Any]:
    files = [file_figures(each) for each in results]
    for figures, each in zip(files, results):
        figures["findings"] = findings(figures, each)
    unordered = [each for each in results if not each.file.consecutive]
    ordered = [each for each in files if each["ordering"] == "consecutive"]
    shifted = [each for each in files if each["action_shift"]]
    versions = {each["better_env"] for each in files} - {None}
    errors = [each["replay_error"] for each in files if each["replay_error"] is not None]
    return {
        "format_version": FORMAT_VERSION,
        "env": results[0].file.task.spec.env or None,
        **{name: sum(each[name] for each in files) for name in SUMMED},
        "distinct_rows": count_distinct(results) if len(files) > 1 else files[0]["distinct_rows"],
        "episodes": sum(each["episodes"] for each in ordered) + count_distinct(unordered),
        "ordering": "unordered" if unordered else "consecutive",
        "action_shift": max(shifted, key=lambda each: each["rows"])["action_shift"]
        if shifted
        else 0,
        "replay_error": max(errors, default=None),
        "better_env": versions.pop() if len(versions) == 1 else None,
        "mismatch": any(each["mismatch"] for each in files),
        "files": files,
    }
