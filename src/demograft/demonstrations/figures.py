"""The figures that the audit gives for one file, and for each of its episodes."""

from collections import Counter
from typing import Any

import numpy as np

from demograft.demonstrations.endings import endings
from demograft.demonstrations.examine import AuditResult
from demograft.demonstrations.provenance import replay_drifts, source_episodes
from demograft.formats.source import BLOCK_ROWS
from demograft.rollouts.stages import finished_stages

MOST_REPORTED = 20_000  # episodes of one file that are listed one by one


def count_distinct(results: list[AuditResult]) -> int:
    if not results:
        return 0
    hashes = np.sort(
        np.concatenate([(each.shift.unshifted or each.file.scan).hashes for each in results])
    )
    return 1 + int(np.count_nonzero(np.diff(hashes)))


def file_figures(result: AuditResult) -> dict[str, Any]:
    file, verdict, fit = result.file, result.verdict, result.reward_fit
    recording, counts = file.recording, file.scan.counts
    as_stored, distinct = (result.shift.unshifted or file.scan).counts, count_distinct([result])
    recovered = result.recovered is not None
    restorable = counts["restorable"] if file.simulates or verdict.mismatch else 0
    inexact = int(recording.count[recording.inexact].sum())
    return {
        "file": recording.name,
        "format": recording.source.format,
        "rows": recording.file_rows,
        "kept_rows": int(recording.count.sum()),
        "distinct_rows": distinct,
        "ordering": "consecutive" if result.file.consecutive else "unordered",
        "episodes": distinct,
        **_episode_figures(result),
        "action_shift": result.shift.best,
        "clipped_rows": as_stored["clipped"],
        "inexact_rows": inexact
        if recovered or verdict.mismatch or inexact > result.unexplained_rows
        else counts["inexact"] + result.unexplained_rows,
        "out_of_bounds_rows": as_stored["out_of_bounds"],
        "unusable_rows": counts["unusable"],
        "stored_state_rows": result.stored_rows if recovered else counts["stored"],
        "restorable_rows": restorable,
        "disagreeing_state_rows": counts["disagreeing"],
        "labelled_rows": int(recording.count[~np.isnan(recording.confidence)].sum()),
        "rows_without_reward": int(np.isnan(recording.file_reward[recording.position]).sum()),
        "replayed_rows": verdict.rows,
        "replay_error": verdict.error,
        "replay_error_as_stored": result.shift.error_as_stored or verdict.error,
        "reward_error": fit and fit.error,
        "better_env": result.better_env,
        "mismatch": verdict.mismatch,
        "repairs": [{"name": each.name, "count": each.rows} for each in result.file.repairs],
        "episode_reports": _episode_reports(result) if result.file.consecutive else [],
    }


def _episode_figures(result: AuditResult) -> dict[str, Any]:
    recording = result.file.recording
    if not result.file.consecutive:  # only the rows that the file flags are judged
        rows = np.flatnonzero(recording.flag("terminated") | recording.flag("truncated"))
        return _ending_figures(result, rows, np.ones(len(rows), int))
    rows = np.flatnonzero(recording.ends)
    total = float(recording.file_reward.sum(dtype=np.float64))
    return {
        "episodes": len(rows),
        "unmarked_ends": sum(e.rows for e in result.file.repairs if e.name == "find_unmarked_ends"),
        **_ending_figures(result, rows, np.diff(rows, prepend=-1)),
        "mean_return": total / len(rows) if np.isfinite(total) else None,
    }


def _ending_figures(result: AuditResult, rows: np.ndarray, lengths: np.ndarray) -> dict[str, int]:
    file = result.file
    rows, lengths = rows[file.scan.usable[rows]], lengths[file.scan.usable[rows]]
    says_how = "terminated" in file.recording.flags
    figures: Counter[str] = Counter()
    for start in range(0, max(1, len(rows)), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        ended = endings(file, rows[block], result.at_limit(lengths[block]))
        masks = {
            "terminated_episodes": ended.terminated,
            "timeouts_marked_terminal": ended.marked & ~ended.terminated,
            "unmarked_terminations": ended.terminated & ~ended.marked & says_how,
            "simulated_final_observations": ended.simulated,
        }
        figures.update({name: int(mask.sum()) for name, mask in masks.items()})
    if not result.file.consecutive:
        del figures["terminated_episodes"], figures["simulated_final_observations"]
    return figures


def _with_stages(
    result: AuditResult, success: np.ndarray, firsts: np.ndarray, lasts: np.ndarray
) -> np.ndarray:
    """The steps that finish the last stage, if the episodes show stages, and else `success`."""
    file, rows, lengths = result.file, np.arange(len(success)), lasts - firsts + 1
    reward, step = file.recording.reward[rows], rows - np.repeat(firsts, lengths)
    if file.replayed:
        reward = np.where(np.isnan(reward), file.outcomes(rows).reward, reward)
    terminated = lasts[endings(file, lasts, result.at_limit(lengths)).terminated]
    staged = finished_stages(reward, step, np.isin(rows, terminated))
    return success if staged is None else staged.astype(np.float64)


def _episode_reports(result: AuditResult) -> list[dict[str, Any]]:
    """How each episode's states were got, how far its replay drifts, and when it succeeds."""
    file, recording = result.file, result.file.recording
    lasts = np.flatnonzero(recording.ends)[:MOST_REPORTED]
    firsts, size = np.append(0, lasts[:-1] + 1), int(lasts[-1]) + 1
    success, (exact, stored) = np.full(size, np.nan), np.zeros((2, size), bool)
    if file.steps_rows:
        exact, stored = file.scan.exact[:size] & ~recording.inexact[:size], file.scan.stored[:size]
    elif file.simulates:
        exact = ~recording.inexact[:size]
    for rows in recording.blocks():
        if rows[0] < size and (found := result.success(rows[rows < size])) is not None:
            success[rows[rows < size]] = found
    if not (result.knows_success or file.task.spec.success):
        success = _with_stages(result, success, firsts, lasts)
    names = source_episodes(recording, firsts).to_pylist()
    drifts = replay_drifts(result, recording.firsts)
    recovered = result.recovered.episodes if result.recovered else []
    begins = [each.first for each in recovered]
    reports = []
    for number, (first, last) in enumerate(zip(firsts.tolist(), lasts.tolist())):
        span = slice(first, last + 1)
        origin = (
            "none" if not file.simulates else "stored" if stored[span].any() else "observations"
        )
        if recovered:
            own = recovered[np.searchsorted(begins, recording.position[first], "right") - 1]
            origin = own.origin
        succeeds = bool((success[span] == 1).any())
        is_judged = succeeds or np.isfinite(success[span]).mean() > 0.5 * result.knows_success
        reports.append(
            {
                "episode": number,
                "name": names[number],
                "rows": last + 1 - first,
                "state_from": origin,
                "drift": float(drifts[number]) if np.isfinite(drifts[number]) else None,
                "replayed": bool(recording.marked("observation_simulated")[first]),
                "exact_rows": int(exact[span].sum()),
                "success": succeeds if is_judged else None,
                "success_step": int((success[span] == 1).argmax()) if succeeds else None,
            }
        )
    return reports
