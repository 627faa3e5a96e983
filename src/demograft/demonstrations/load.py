"""`load`: users' files, audited and written as one table of demonstrations."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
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
from demograft.demonstrations.examine import Examined, examine, open_recordings
from demograft.demonstrations.findings import Finding, warning
from demograft.demonstrations.plans import Plan, consecutive_plan, unordered_plans
from demograft.demonstrations.provenance import episode_ids, source_episodes, text_columns
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.rows import table_rows
from demograft.demonstrations.settings import LoadSettings
from demograft.formats.ratings import Ratings, read_ratings
from demograft.formats.registry import read_labels
from demograft.formats.source import Request, Source
from demograft.trajectories.schema import COLUMNS, Metadata
from demograft.trajectories.sidecars import AUDIT
from demograft.trajectories.writer import write_table


def load(
    files: Sequence[Path | str] | Path | str,
    *,
    env: str | None = None,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    confidence: Path | str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Merge `files` into a table in the folder `out`, and return their audit.

    Without `env`, nothing is simulated. `confidence` is a file with a label for each row of all
    the files in turn, or a CSV with a rating for whole episodes. `settings` are those of
    `LoadSettings`.
    """
    options, threads, out = LoadSettings.parse(settings), worker_count(workers), Path(out)
    paths = as_paths(files, "files")
    check_folder(out, "demonstrations")
    with ExitStack() as resources:
        recordings = open_recordings(paths, env, env_args, options.keys, resources)
        inputs = {each.name: hash_path(each.path, *each.source.hashed) for each in recordings}
        ratings = None
        if confidence is not None:
            request = Request(Path(confidence), {}, resources)
            if (ratings := read_ratings(request, sum(each.rows for each in recordings))) is None:
                _label(recordings, request)
            inputs["confidence"] = hash_path(Path(confidence))
        examined = _examine_all(recordings, options, threads)
        plans = _plans(examined)
        if ratings is not None:
            _rate(examined, plans, ratings)
        report = summarise(examined)
        for figures, each in zip(report["files"], examined):
            figures["shift_applied"] = each.shift_applied
            figures["findings"] += _shift_findings(each)

        task, sources = recordings[0].task, [each.source for each in recordings]
        about = Metadata(
            kind="demonstrations",
            task=task.spec,
            inputs=inputs,
            settings=options.model_dump(),
            state_layout=task.state_layout if task.installed else sources[0].state_layout,
            origin=_shared_origin(sources),
        )
        row_bytes = 4 * (task.spec.observation_size + task.spec.action_size)
        row_bytes += 8 * sum(task.state_widths.values())
        total = sum(len(plan.rows) for plan in plans)
        with output_folder(out, "demonstrations", size=total * row_bytes) as draft:
            write_table(draft.folder, _batches(examined, plans, total), about)
            write_json(draft.folder / AUDIT, report)
    for figures in report["files"]:
        for finding in figures["findings"]:
            if finding["level"] == "warning":
                log.warning("%s: %s", figures["file"], finding["text"])
    return report


def _shared_origin(sources: list[Source]) -> dict[str, Any]:
    """What all the files say alike about where they come from."""
    first = sources[0].origin
    return {k: v for k, v in first.items() if all(each.origin.get(k) == v for each in sources)}


def _label(recordings: list[Recording], request: Request) -> None:
    sizes = [each.rows for each in recordings]
    labels = np.split(read_labels(request, sum(sizes)), np.cumsum(sizes)[:-1])
    for recording, own in zip(recordings, labels):
        recording.label(own, request.path)


def _rate(examined: list[Examined], plans: list[Plan], ratings: Ratings) -> None:
    """Label each row of a rated episode. The other rows keep any labels that their file has."""
    ids, names = _episode_ids(examined, plans), []
    for each, plan in zip(examined, plans):
        if not each.consecutive:
            raise each.file.recording.refuse(
                "its rows are unordered, so it has no episodes to rate. Give a label for each row."
            )
        names += source_episodes(each.file.recording, plan.starts).to_pylist()
    rated = np.split(ratings.of(np.concatenate(ids), names), np.cumsum([*map(len, ids)]))
    for each, plan, own in zip(examined, plans, rated):
        labels = np.repeat(own, np.diff(plan.starts, append=len(plan.rows)))
        plan.confidence = np.where(np.isnan(labels), plan.confidence, labels)
        each.file.recording.confidence = plan.confidence


def _episode_ids(examined: list[Examined], plans: list[Plan]) -> list[np.ndarray]:
    """The ids of each file's episodes."""
    ids, free = [], 0
    for each, plan in zip(examined, plans):
        ids.append(episode_ids(each.file.recording, plan.rows[plan.starts], free))
        free = int(ids[-1].max(initial=free - 1)) + 1
    return ids


def _examine_all(
    recordings: list[Recording], options: LoadSettings, threads: int
) -> list[Examined]:
    given, names = options.shift_actions, [each.name for each in recordings]
    if isinstance(given, dict) and (unknown := sorted(given.keys() - set(names))):
        raise DemograftError(f"shift_actions: {unknown[0]} is none of the files {names}.")
    shifts = [given.get(name) if isinstance(given, dict) else given for name in names]
    examined = [
        examine(each, threads, shift, options.accept_mismatch)
        for each, shift in zip(recordings, shifts)
    ]
    if isinstance(given, int) and given and len({each.action_shift for each in examined}) > 1:
        fits = " ".join(
            f"--shift-actions {name}={each.action_shift}"
            for name, each in zip(names, examined)
            if each.action_shift
        )
        raise DemograftError(f"shift_actions: the files need different shifts. Name each: {fits}")
    for each, shift in zip(examined, shifts):
        _require_loadable(each, shift, options.accept_mismatch)
    return examined


def _require_loadable(examined: Examined, shift: int | None, accept_mismatch: bool) -> None:
    recording, scan, best = examined.file.recording, examined.file.scan, examined.action_shift
    if scan.fault:
        count = scan.counts["unusable"]
        raise recording.refuse(f"{scan.fault}. Mend or remove such rows; there are {count:,}.")
    if shift is None and best:
        raise recording.refuse(
            f"the actions are shifted: row i{best:+d} holds the action taken in row i's state. "
            f"Pass --shift-actions {best} to realign them, or --shift-actions 0 to take the file "
            "as it is (in params.yaml: load.shift_actions)."
        )
    if shift and not examined.consecutive:
        raise recording.refuse(
            "its rows are unordered, so --shift-actions cannot apply. Leave it out."
        )
    # Asking for shifted actions as they are accepts that they do not replay. So does a file
    # whose episodes are of dynamics variants or have noise on their observations.
    carried = recording.source.carried
    further = {*text_columns(recording), *(() if carried is None else carried.column_names)}
    is_varied = {"variant", "observation_noise"} & further
    accepted = accept_mismatch or (shift == 0 and best) or is_varied
    if examined.verdict.mismatch and not accepted:
        cause = examined.verdict.mismatch
        if shift and shift != best:
            cause = f"does not replay with --shift-actions {shift}, and {best} fits better."
        raise recording.refuse(
            f"{cause} To take the file as it is, pass --accept-mismatch (in params.yaml: "
            "load.accept_mismatch)."
        )


def _plans(examined: list[Examined]) -> list[Plan]:
    distinct = iter(unordered_plans([each.file for each in examined if not each.consecutive]))
    return [consecutive_plan(e.file) if e.consecutive else next(distinct) for e in examined]


def _shift_findings(examined: Examined) -> list[Finding]:
    best, shift = examined.action_shift, examined.shift_applied
    if shift != best:
        text = f"Loaded with --shift-actions {shift} as asked, though {best} fits better."
        return [warning(text)]
    return [warning(each.text) for each in examined.repairs if each.name == "shift_actions"]


def _further_columns(examined: list[Examined]) -> pa.Schema:
    """The columns that only some files may have. The rows of the others are null there."""
    recordings = [each.file.recording for each in examined]
    schemas = [each.source.carried.schema for each in recordings if each.source.carried is not None]
    present = {
        "simulator_state": "simulator_state" in recordings[0].task.state_widths
        or any(each.has("simulator_state") for each in recordings),
        "success": any(each.knows_success for each in examined)
        or any("success" in each.labels for each in recordings),
        "observation_simulated": any("observation_simulated" in each.labels for each in recordings),
    }
    present |= {name: True for each in recordings for name in text_columns(each)}
    own = pa.schema({name: COLUMNS[name] for name, is_present in present.items() if is_present})
    try:
        return pa.unify_schemas([*schemas, own])
    except pa.ArrowException as error:
        raise DemograftError(f"files: their columns cannot be merged ({error}).") from error


def _batches(examined: list[Examined], plans: list[Plan], total: int) -> Iterator[dict[str, Any]]:
    further = _further_columns(examined)
    with progress("Loading (rows)", total) as advance:
        for each, plan, ids in zip(examined, plans, _episode_ids(examined, plans)):
            for batch in table_rows(each, plan, ids):
                size = len(batch["step"])
                if "observation_simulated" in further.names:
                    batch.setdefault("observation_simulated", np.zeros(size, bool))
                for field in further:
                    batch.setdefault(
                        field.name, pa.nulls(size, COLUMNS.get(field.name, field.type))
                    )
                yield dict(sorted(batch.items()))
                advance(size)
