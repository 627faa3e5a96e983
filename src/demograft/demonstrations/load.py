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
from demograft.demonstrations.episodes import Plan, consecutive_plan, unordered_plans
from demograft.demonstrations.examine import Examined, examine, open_recordings
from demograft.demonstrations.findings import Finding, warning
from demograft.demonstrations.recording import Recording
from demograft.demonstrations.rows import table_rows
from demograft.demonstrations.settings import LoadSettings
from demograft.formats.registry import read_labels
from demograft.formats.source import Request
from demograft.trajectories.schema import COLUMNS, Metadata
from demograft.trajectories.sidecars import AUDIT
from demograft.trajectories.writer import write_table


def load(
    files: Sequence[Path | str] | Path | str,
    *,
    env: str,
    out: Path | str,
    env_args: Mapping[str, Any] | None = None,
    confidence: Path | str | None = None,
    workers: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Merge `files` into a table in the folder `out`, and return their audit.

    `confidence` is a file with a label for each row of all the files in turn. `settings` are those
    of `LoadSettings`.
    """
    options, threads, out = LoadSettings.parse(settings), worker_count(workers), Path(out)
    paths = as_paths(files, "files")
    check_folder(out, "demonstrations")
    with ExitStack() as resources:
        recordings = open_recordings(paths, env, env_args, options.keys, resources)
        inputs = {each.name: hash_path(each.path) for each in recordings}
        if confidence is not None:
            _label(recordings, Request(Path(confidence), {}, resources))
            inputs["confidence"] = hash_path(Path(confidence))
        examined = [examine(each, threads) for each in recordings]
        plans = _plans(examined, options)
        report = summarise(examined, threads)
        for figures, plan in zip(report["files"], plans):
            figures["shift_applied"] = plan.shift
            figures["findings"] += _shift_findings(figures["action_shift"], plan.shift)

        task = recordings[0].task
        about = Metadata(
            kind="demonstrations", task=task.spec, inputs=inputs, settings=options.model_dump()
        )
        row_bytes = 4 * (task.spec.observation_size + task.spec.action_size)
        row_bytes += 8 * sum(task.state_widths.values())
        total = sum(len(plan.rows) for plan in plans)
        with output_folder(out, "demonstrations", size=total * row_bytes) as draft:
            write_table(draft.folder, _batches(recordings, plans, total, threads), about)
            write_json(draft.folder / AUDIT, report)
    for figures in report["files"]:
        for finding in figures["findings"]:
            if finding["level"] == "warning":
                log.warning("%s: %s", figures["file"], finding["text"])
    return report


def _label(recordings: list[Recording], request: Request) -> None:
    sizes = [each.rows for each in recordings]
    labels = np.split(read_labels(request, sum(sizes)), np.cumsum(sizes)[:-1])
    for recording, own in zip(recordings, labels):
        recording.label(own, request.path)


def _plans(examined: list[Examined], options: LoadSettings) -> list[Plan]:
    given = options.shift_actions
    names = [each.recording.name for each in examined]
    if isinstance(given, dict) and (unknown := sorted(given.keys() - set(names))):
        raise DemograftError(f"shift_actions: {unknown[0]} is none of the files {names}.")
    if isinstance(given, int) and given and len({each.replay.shift for each in examined}) > 1:
        fits = " ".join(
            f"--shift-actions {name}={each.replay.shift}"
            for name, each in zip(names, examined)
            if each.replay.shift
        )
        raise DemograftError(f"shift_actions: the files need different shifts. Name each: {fits}")

    shifts = [given.get(name) if isinstance(given, dict) else given for name in names]
    for each, shift in zip(examined, shifts):
        _require_loadable(each, shift)
    unordered = [each for each in examined if each.ends is None]
    distinct = iter(unordered_plans([e.recording for e in unordered], [e.scan for e in unordered]))
    plans = []
    for each, shift in zip(examined, shifts):
        if each.ends is None:
            plans.append(next(distinct))
            continue
        reward_shift = each.replay.reward_shift if shift == each.replay.shift else 0
        plans.append(consecutive_plan(each.recording, each.ends, shift or 0, reward_shift))
        if not len(plans[-1].rows):
            raise each.recording.refuse(f"no row is left after --shift-actions {shift}.")
    return plans


def _require_loadable(examined: Examined, shift: int | None) -> None:
    recording, best = examined.recording, examined.replay.shift
    if examined.scan.fault:
        count = examined.scan.counts["unusable"]
        raise recording.refuse(
            f"{examined.scan.fault}. Mend or remove such rows; there are {count:,}."
        )
    if shift is None and best:
        raise recording.refuse(
            f"the actions are shifted: row i{best:+d} holds the action taken in row i's state. "
            f"Pass --shift-actions {best} to realign them, or --shift-actions 0 to take the file "
            "as it is (in params.yaml: load.shift_actions)."
        )
    if shift and examined.ends is None:
        raise recording.refuse(
            "its rows are unordered, so --shift-actions cannot apply. Leave it out."
        )


def _shift_findings(best: int, shift: int) -> list[Finding]:
    if shift != best:
        return [
            warning(f"Loaded with --shift-actions {shift} as asked, though {best} fits better.")
        ]
    text = f"Realigned with --shift-actions {best}. Rows that this leaves no action are dropped."
    return [warning(text)] if best else []


def _batches(
    recordings: list[Recording], plans: list[Plan], total: int, threads: int
) -> Iterator[dict[str, Any]]:
    schemas = [each.source.carried.schema for each in recordings if each.source.carried is not None]
    restored_from = "simulator_state" in recordings[0].task.state_widths
    if restored_from or any(each.has("simulator_state") for each in recordings):
        schemas.append(pa.schema({"simulator_state": COLUMNS["simulator_state"]}))
    try:
        further = pa.unify_schemas([pa.schema([]), *schemas])
    except pa.ArrowException as error:
        raise DemograftError(f"files: their columns cannot be merged ({error}).") from error
    episodes = 0
    with progress("Loading (rows)", total) as advance:
        for recording, plan in zip(recordings, plans):
            for batch in table_rows(recording, plan, threads):
                size = len(batch["step"])
                batch["episode_id"] += episodes
                for field in further:
                    batch.setdefault(
                        field.name, pa.nulls(size, COLUMNS.get(field.name, field.type))
                    )
                yield dict(sorted(batch.items()))
                advance(size)
            episodes += int(plan.last.sum())
