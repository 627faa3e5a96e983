"""`load`: users' files, audited and written as one table of demonstrations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_path
from demograft.base.machine import worker_count
from demograft.base.outputs import check_folder, output_folder, write_json
from demograft.base.paths import as_paths
from demograft.base.progress import log, progress
from demograft.demonstrations.audit import summarise
from demograft.demonstrations.cameras import write_frames
from demograft.demonstrations.examine import AuditResult, examine
from demograft.demonstrations.findings import Finding, warning
from demograft.demonstrations.merging import frame_rate, require_alike, value_names
from demograft.demonstrations.opening import open_recordings
from demograft.demonstrations.provenance import episode_ids, source_episodes, text_columns
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.rows import further_columns, table_rows
from demograft.demonstrations.selection import RowSelection, all_rows, distinct_rows
from demograft.demonstrations.settings import LoadSettings
from demograft.formats.ratings import Ratings, read_ratings
from demograft.formats.registry import files_beside, read_labels
from demograft.formats.source import EXECUTED, Request
from demograft.simulation.snapshots import stored
from demograft.simulation.success import CODE, code_origin
from demograft.trajectories.frames import CAMERAS, MISSING
from demograft.trajectories.models import write_models
from demograft.trajectories.schema import COLUMNS, RECORDED_SIZE, Metadata
from demograft.trajectories.sidecars import AUDIT
from demograft.trajectories.writer import write_table


class ShiftedActions(DemograftError):
    """A file's actions look shifted, and only its owner can say whether they are."""


def load(
    files: Sequence[Path | str] | Path | str,
    *,
    env: str | None = None,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    confidence: Path | str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Merge `files` into a table in the folder `out`, and return their audit.

    Without `env`, only a robosuite task that the files name is simulated. `confidence` is a file
    with a label for each row of all the files in turn, or a CSV with a rating for whole episodes.
    `settings` are those of `LoadSettings`.
    """
    options, threads, out = LoadSettings.parse(settings), worker_count(workers), Path(out)
    paths = as_paths(files, "files")
    check_folder(out, "demonstrations")
    with ExitStack() as resources:
        recordings = open_recordings(paths, env, env_args, options.keys, resources, success)
        inputs = {each.name: hash_path(each.path, *each.source.hashed) for each in recordings}
        beside = ((each.name, path) for each in recordings for path in files_beside(each.path))
        inputs |= {f"{name}: {path.name}": hash_path(path) for name, path in beside}
        ratings = None
        if confidence is not None:
            request = Request(Path(confidence), {}, resources)
            if (ratings := read_ratings(request, sum(each.rows for each in recordings))) is None:
                recordings = _labelled(recordings, request)
            inputs["confidence"] = hash_path(Path(confidence))
        results = _examine_all(recordings, options, threads)
        selections = _selections(results)
        if ratings is not None:
            results, selections = _rated(results, selections, ratings)
        report = summarise(results)
        for figures, each in zip(report["files"], results):
            figures["shift_applied"] = each.shift.applied
            figures["findings"] += _shift_findings(each)

        task, sources = recordings[0].task, [each.source for each in recordings]
        about = Metadata(
            kind="demonstrations",
            task=task.spec,
            inputs=inputs,
            settings=options.model_dump(),
            state_layout=_state_layout(results) if task.installed else sources[0].state_layout,
            origin=_origin(results),
        )
        row_bytes = 4 * (task.spec.observation_size + task.spec.action_size)
        row_bytes += 8 * sum(task.state_widths.values())
        total = sum(len(selection.rows) for selection in selections)
        with output_folder(out, "demonstrations", size=total * row_bytes) as draft:
            about.origin |= write_frames(
                draft.folder, [e.file.recording for e in results], selections
            )
            for source in sources:
                write_models(draft.folder, source.models, source.models)
            write_table(draft.folder, _batches(results, selections, total), about)
            write_json(draft.folder / AUDIT, report)
    for figures in report["files"]:
        for finding in figures["findings"]:
            if finding["level"] == "warning":
                log.warning("%s: %s", figures["file"], finding["text"])
    return report


def _origin(results: list[AuditResult]) -> dict[str, Any]:
    """What all the files say alike about where they come from, and the names of their values."""
    sources = [each.file.recording.source for each in results]
    first, rates = sources[0].origin, {frame_rate(each.file) for each in results}
    origin = {k: v for k, v in first.items() if all(each.origin.get(k) == v for each in sources)}
    origin = {k: v for k, v in origin.items() if k not in (CAMERAS, MISSING, CODE)}
    if len(rates) == 1 and None not in rates:
        origin.setdefault("fps", *rates)
    spec = results[0].file.task.spec
    sizes = {"observation": spec.observation_size, "action": spec.action_size}
    origin |= {"task_has_success": True} if any(each.knows_success for each in results) else {}
    origin |= _recorded_size([each.file.recording for each in results])
    origin |= code_origin(spec) if results[0].file.task.installed else {}
    names = {k: v for k, v in value_names(sources).items() if len(v) == sizes[k]}
    return origin | ({"value_names": names} if names else {})


def _recorded_size(recordings: list[Recording]) -> dict[str, int]:
    """The width of the recorded observations, where it is that of another version of the task."""
    sizes = [each.mapped_from or each.source.origin.get(RECORDED_SIZE) for each in recordings]
    for each, size in zip(recordings, sizes):
        if size != sizes[0]:
            own, due = (one or each.task.spec.observation_size for one in (size, sizes[0]))
            raise each.refuse(
                f"recorded {own} observation values, and {recordings[0].path} recorded {due}, so "
                "one table cannot keep both. Load each into a table of its own."
            )
    return {RECORDED_SIZE: sizes[0]} if sizes[0] else {}


def _labelled(recordings: list[Recording], request: Request) -> list[Recording]:
    sizes = [each.rows for each in recordings]
    labels = np.split(read_labels(request, sum(sizes)), np.cumsum(sizes)[:-1])
    return [each.with_confidence(own, request.path) for each, own in zip(recordings, labels)]


def _rated(
    results: list[AuditResult], selections: list[RowSelection], ratings: Ratings
) -> tuple[list[AuditResult], list[RowSelection]]:
    """Label each row of a rated episode. The other rows keep any labels that their file has."""
    ids, names = _episode_ids(results, selections), []
    for file in (each.file for each in results):
        if not file.consecutive:
            raise file.recording.refuse(
                "its rows are unordered, so it has no episodes to rate. Give a label for each row."
            )
        names += source_episodes(file.recording, file.recording.firsts).to_pylist()
    by_file = np.split(ratings.of(np.concatenate(ids), names), np.cumsum([*map(len, ids)]))
    rated = []
    for each, own in zip(results, by_file):
        recording = each.file.recording
        labels = np.repeat(own, np.diff(recording.firsts, append=recording.rows))
        confidence = np.where(np.isnan(labels), recording.confidence, labels)
        labelled = each.file.repaired(replace(recording, confidence=confidence))
        rated.append(replace(each, file=labelled))
    return rated, _selections(rated)


def _episode_ids(results: list[AuditResult], selections: list[RowSelection]) -> list[np.ndarray]:
    """The ids of each file's episodes."""
    ids, free = [], 0
    for each, selection in zip(results, selections):
        ids.append(episode_ids(each.file.recording, selection.rows[selection.starts], free))
        free = int(ids[-1].max(initial=free - 1)) + 1
    return ids


def _examine_all(
    recordings: list[Recording], options: LoadSettings, threads: int
) -> list[AuditResult]:
    given, names = options.shift_actions, [each.name for each in recordings]
    if isinstance(given, dict) and (unknown := sorted(given.keys() - set(names))):
        raise DemograftError(f"shift_actions: {unknown[0]} is none of the files {names}.")
    shifts = [given.get(name) if isinstance(given, dict) else given for name in names]
    results = [
        examine(each, threads, shift, options.accept_mismatch)
        for each, shift in zip(recordings, shifts)
    ]
    if isinstance(given, int) and given and len({each.shift.best for each in results}) > 1:
        fits = " ".join(
            f"--shift-actions {name}={each.shift.best}"
            for name, each in zip(names, results)
            if each.shift.best
        )
        raise DemograftError(f"shift_actions: the files need different shifts. Name each: {fits}")
    for each, shift in zip(results, shifts):
        _require_loadable(each, shift, options.accept_mismatch)
    if not options.accept_mismatch and any(each.verdict.error is None for each in results):
        require_alike([each.file for each in results])
    return results


def _require_loadable(result: AuditResult, shift: int | None, accept_mismatch: bool) -> None:
    recording, scan, best = result.file.recording, result.file.scan, result.shift.best
    if scan.fault:
        count = scan.counts["unusable"]
        raise recording.refuse(f"{scan.fault}. Mend or remove such rows; there are {count:,}.")
    if shift is None and best and not result.shift.is_proved:
        raise ShiftedActions(
            f"{recording.request.name}: the actions are shifted: row i{best:+d} holds the action "
            f"taken in row i's state. Pass --shift-actions {best} to realign them, or "
            "--shift-actions 0 to take the file as it is (in params.yaml: load.shift_actions)."
        )
    if shift and not result.file.consecutive:
        raise recording.refuse(
            "its rows are unordered, so --shift-actions cannot apply. Leave it out."
        )
    # Asking for shifted actions as they are accepts that they do not replay. So does a file
    # whose episodes are of dynamics variants or have noise on their observations.
    carried = recording.source.carried
    further = {*text_columns(recording), *(() if carried is None else carried.column_names)}
    is_varied = {"variant", "observation_noise"} & further
    accepted = accept_mismatch or (shift == 0 and best) or is_varied
    if result.verdict.mismatch and not accepted:
        cause = result.verdict.mismatch
        if shift and shift != best:
            cause = f"does not replay with --shift-actions {shift}, and {best} fits better."
        for name in (name for name in recording.source.ignored if name.endswith(EXECUTED)):
            cause += f" Its actions are a teacher's, and --key action={name} replays."
        raise recording.refuse(
            f"{cause} To take the file as it is, pass --accept-mismatch (in params.yaml: "
            "load.accept_mismatch)."
        )


def _selections(results: list[AuditResult]) -> list[RowSelection]:
    distinct = iter(distinct_rows([each.file for each in results if not each.file.consecutive]))
    return [all_rows(e.file) if e.file.consecutive else next(distinct) for e in results]


def _shift_findings(result: AuditResult) -> list[Finding]:
    best, shift = result.shift.best, result.shift.applied
    if shift != best:
        text = f"Loaded with --shift-actions {shift} as asked, though {best} fits better."
        return [warning(text)]
    return [warning(each.text) for each in result.file.repairs if each.name == "shift_actions"]


def _further_columns(results: list[AuditResult]) -> pa.Schema:
    """The columns that only some files may have. The rows of the others are null there."""
    carried = (each.file.recording.source.carried for each in results)
    schemas = [each.schema for each in carried if each is not None]
    further = {k: COLUMNS.get(k, pa.string()) for each in results for k in further_columns(each)}
    own = pa.schema(further)
    try:
        return pa.unify_schemas([*schemas, own])
    except pa.ArrowException as error:
        raise DemograftError(f"files: their columns cannot be merged ({error}).") from error


def _state_layout(results: list[AuditResult]) -> list[dict[str, Any]] | None:
    """Each file's episodes may have shown further parts of the state."""
    return stored.merged([(each.recovered or each.file.task).state_layout for each in results])


def _batches(
    results: list[AuditResult], selections: list[RowSelection], total: int
) -> Iterator[dict[str, Any]]:
    further, layout = _further_columns(results), _state_layout(results)
    with progress("Loading (rows)", total) as advance:
        for each, selection, ids in zip(results, selections, _episode_ids(results, selections)):
            for batch in table_rows(each, selection, ids):
                size, own = len(batch["step"]), _state_layout([each])
                if each.file.task.takes_snapshots and own and layout and "simulator_state" in batch:
                    states = stored.rearranged(batch["simulator_state"], own, layout)
                    batch["simulator_state"] = states
                if "observation_simulated" in further.names:
                    batch.setdefault("observation_simulated", np.zeros(size, bool))
                for field in further:
                    batch.setdefault(
                        field.name, pa.nulls(size, COLUMNS.get(field.name, field.type))
                    )
                yield dict(sorted(batch.items()))
                advance(size)
