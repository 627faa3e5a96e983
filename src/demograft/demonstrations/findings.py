"""An audit's figures in plain words. A warning marks what a user should look into."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from demograft.base import spaces
from demograft.base.spec import TaskSpec
from demograft.base.wording import return_text
from demograft.demonstrations.cameras import cameras_of, unreadable
from demograft.demonstrations.examine import AuditResult
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.marks import step_seconds, timestamp_gaps
from demograft.demonstrations.recording import Recording
from demograft.formats.names import quoted, shown
from demograft.simulation.task import Task

Figures = Mapping[str, Any]
Finding = dict[str, str]


def note(text: str) -> Finding:
    return {"level": "note", "text": text}


def warning(text: str) -> Finding:
    return {"level": "warning", "text": text}


def findings(figures: Figures, result: AuditResult) -> list[Finding]:
    topics = (_repairs, _order, _flags, _rows, _replay, _states, _success, _rewards, _columns)
    return [finding for topic in topics for finding in topic(figures, result)]


def _repairs(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    for repair in result.file.repairs:
        # A shift of the actions is only made when it is asked for, and `load` reports it then.
        if repair.name != "shift_actions":
            yield {"level": repair.level, "text": repair.text}


def _order(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    ends = result.file.recording.ends
    if figures["ordering"] == "unordered":
        text = "The rows are unordered, so each distinct one becomes a one-step episode."
        if ends[:-1].any() and not ends.all():
            yield warning(f"{text} The file marks episodes, but no row follows from the last.")
        else:
            yield note(text)
        return
    episodes, terminated = figures["episodes"], figures["terminated_episodes"]
    yield note(
        f"The rows are consecutive. Episodes: {episodes:,} ({terminated:,} terminated, "
        f"{episodes - terminated:,} cut off)."
    )
    recording = result.file.recording
    marks_ends = recording.marks_every_end or recording.flag("terminated")[:-1].any()
    if not (marks_ends or recording.task.installed or recording.source.inner_axis):
        yield warning(
            "The file does not mark where its episodes end. Without a simulator an end is found "
            "only where the task is seen to start again. Add an episode column, or give --env."
        )
    if len(gaps := timestamp_gaps(recording)):
        times = recording.labels["timestamp"]
        yield warning(
            f"Gaps in the timestamps, where rows may be missing: {len(gaps):,}. The first is of "
            f"{times[gaps[0] + 1] - times[gaps[0]]:.3g} before {recording.place(gaps[0] + 1)}, "
            f"where {step_seconds(recording):.3g} is usual."
        )
    if count := figures["simulated_final_observations"]:
        yield note(f"Final observations that the simulator fills in: {count:,}.")


def _flags(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    if count := figures["timeouts_marked_terminal"]:
        yield warning(
            f"Episodes marked as terminated where the task does not terminate: {count:,}. They "
            "are time-outs, and load as truncated."
        )
    if count := figures["unmarked_terminations"]:
        yield warning(
            f"Episodes not marked as terminated where the task does terminate: {count:,}. They "
            "load as terminated."
        )


def _rows(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    rows, distinct = figures["kept_rows"], figures["distinct_rows"]
    if rows > distinct:
        yield note(f"{_share(rows - distinct, rows)} are repeats; {distinct:,} are distinct.")
    if count := figures["unusable_rows"]:
        yield warning(f"{_share(count, rows)} cannot be loaded: {result.file.scan.fault}.")
    if count := figures["out_of_bounds_rows"]:
        share = _share(count, max(rows, count))
        yield warning(
            f"{share} have an action out of bounds, which loading clips. recorded_action keeps the "
            "file's."
        )
    if _actions_copy_observations(result.file):
        yield warning(
            "Every action equals its own row's observation, so a clone would learn to stand still. "
            "If the commands were not logged, --shift-actions 1 makes the next position the action."
        )
    if count := figures["labelled_rows"]:
        yield note(f"{_share(count, rows)} have a confidence label.")


def _actions_copy_observations(file: Inspection) -> bool:
    """Whether each action column that changes is the same as some observation column."""
    rows = file.sample(4)
    action, seen = (file.recording.fetch(role, rows).T for role in ("action", "observation"))
    changing = action[np.ptp(action, axis=1) > 0]
    is_copy = (np.isclose(seen, each, 1e-6, 0).all(axis=1).any() for each in changing)
    return len(rows) >= FEWEST_ROWS and len(changing) > 0 and all(is_copy)


def _replay(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    file, error, env = result.file, figures["replay_error"], result.file.task.spec.env
    if shift := figures["action_shift"]:
        after = f", and {error:.2g}" if shift == result.shift.applied and error is not None else ""
        proof = "Each observation comes after its row's action, so `load` realigns them. "
        yield warning(
            f"The actions are shifted: row i{shift:+d} holds the action taken in row i's state. "
            f"{proof * result.shift.is_proved}"
            f"The replay error is {figures['replay_error_as_stored']:.2g} standard deviations as "
            f"stored{after or ', and less'} with --shift-actions {shift}."
        )
    if mismatch := figures["mismatch"]:
        yield warning(
            f"Mismatch: {mismatch} With --accept-mismatch it loads, with no exact states."
        )
    elif result.not_replayed:
        yield warning(f"Nothing was replayed. {result.not_replayed}")
    elif not file.task.installed:
        yield note(_not_simulated(file.recording))
    elif not file.simulates and not figures["unusable_rows"]:
        needed = " and ".join(file.task.needed_columns)
        yield note(
            f"{env} cannot be restored from a row{f' without its {needed}' * bool(needed)}, so "
            "nothing was replayed. These rows can be cloned, but not augmented."
        )
    elif error is None:
        yield note("With so few next observations, the replay error cannot be told.")
    else:
        yield note(
            f"The median replay error is {error:.2g} standard deviations, over "
            f"{figures['replayed_rows']:,} rows."
        )
    if file.task.observed_state is None or error is None:
        return
    better = figures["better_env"]
    if better is None:
        yield note("The physics of v4 and v5 fit equally well.")
    elif better == env:
        yield note(f"{better} fits better than the other version.")
    else:
        yield warning(f"{better} fits better than {env}. Consider --env {better}.")


def _not_simulated(recording: Recording) -> str:
    spec, own = recording.task.spec, recording.source.task
    if spec.is_named and recording.source.is_own:
        return f"Nothing was replayed. The table keeps its task, {spec.env}, and its states."
    if spec.is_named:
        return (
            f"{spec.env} is not installed, so nothing was replayed. These rows can be cloned, but "
            "not augmented."
        )
    actions = "choices" if spaces.discrete_columns(spec.actions).all() else "continuous"
    named = f" The file says that it is of {own.env}." if own and own.is_named else ""
    return (
        f"Without --env only the structure is checked: observations have {spec.observation_size} "
        f"values, and actions {spec.action_size} ({actions}). Shifted actions or wrong rewards "
        f"would not show. These rows can be curated, cloned and exported, but not augmented.{named}"
    )


def _states(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    file, rows, inexact = result.file, figures["kept_rows"], figures["inexact_rows"]
    if count := figures["clipped_rows"]:
        text = f"{_share(count, max(rows, count))} have a clipped velocity."
        if lost := file.scan.counts["inexact"]:
            yield warning(f"{text} Of them, {lost:,} restore only approximately.")
        else:
            yield note(f"{text} The stored states make up for it.")
    if result.unexplained_rows or (file.replayed and inexact):
        yield warning(
            f"{_share(result.unexplained_rows or inexact, rows)} do not lead to their next "
            "observation in this simulator. They are kept as recorded, with state_exact false."
        )
    if count := figures["disagreeing_state_rows"]:
        yield warning(
            f"{_share(count, rows)} have a stored state that disagrees with the observation. "
            "For those, the state is recovered from the observation instead."
        )
    elif (count := figures["stored_state_rows"]) and file.task.observed_state:
        yield note("The stored states agree with the observations.")
    elif count and file.steps_rows:
        yield note(f"{_share(count, rows)} have a state to restore.")


def _success(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    judged = [each for each in figures["episode_reports"] if each["success"] is not None]
    steps = [each["success_step"] for each in judged if each["success"]]
    if judged:
        span = sorted({min(steps), max(steps)}) if steps else []
        when = f", first at step {' to '.join(map(str, span))}" if steps else ""
        yield note(f"Episodes that succeed at any step: {len(steps):,} of {len(judged):,}{when}.")


def _rewards(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    file, fit = result.file, result.reward_fit
    if count := figures["rows_without_reward"]:
        filled = (
            "the simulator fills it in where the state is true"
            if file.simulates
            else "it stays null"
        )
        yield note(f"{_share(count, file.recording.rows)} have no reward; {filled}.")
    if file.simulates and not figures["mismatch"]:
        rows = file.sample()
        rows = rows[file.scan.usable[rows] & file.starts(rows)["known"]]
        rows = rows if file.steps_rows else rows[~file.recording.inexact[rows]]
        if count := int((~np.isfinite(file.simulate(rows).reward)).sum()):
            yield warning(
                f"The simulated reward is NaN, or the simulation diverges, in {count:,} of "
                f"{len(rows):,} rows that were tried. A missing reward stays null there."
            )
    replaced = any(each.name == "replace_rewards" for each in result.file.repairs)
    if figures.get("mean_return") is not None:
        yield note(f"The mean recorded return is {return_text(figures['mean_return'])}.")
    if fit and not replaced:
        text = (
            f"Recorded and simulated rewards differ by a median of {fit.error:.2g}, on rewards of "
            f"about {fit.scale:.2g}."
        )
        kept = f"{text} The recorded ones are kept, so no state counts as exact."
        yield note(text) if fit.same_function else warning(kept)


def _columns(figures: Figures, result: AuditResult) -> Iterator[Finding]:
    file, recording = result.file, result.file.recording
    spec, robot, own = file.task.spec, file.task.observed_state, recording.source.task
    if recording.mapped_from and robot:
        yield warning(
            f"Observations have {recording.mapped_from} values, as in other versions of this "
            f"task. The {spec.observation_size} that {spec.env} observes are learned from."
        )
    if robot and robot.contact_size and not file.scan.std[-robot.contact_size :].any():
        argument = (
            "use_contact_forces" if spec.env == "Ant-v4" else "include_cfrc_ext_in_observation"
        )
        advice = f"--env-arg {argument}=false"
        if spec.env == "Humanoid-v4":
            advice = f"--env Humanoid-v5 {advice}"
        yield warning(
            f"The file's contact forces never change, while those of {spec.env} do. "
            f"Leave them out of the observation with {advice}."
        )
    if own and file.task.installed and (changed := _changed_arguments(own, file.task)):
        yield warning(f"The file was made with other arguments than these: {changed}.")
    used = " ".join(each.text for each in result.file.repairs if each.name == "read_scene")
    if ignored := [name for name in recording.source.ignored if quoted(name) not in used]:
        yield note(f"Not read: {shown(ignored, 12)}.")
    if len(parts := recording.source.observation_parts) > 1 and not file.states_are_true:
        listed = ", ".join(f"{name} ({width})" for name, width in parts.items())
        yield note(f"The observation joins {listed}. Choose with --key observation=NAME,NAME.")
    yield from _camera_findings(recording)
    yield from map(note, recording.source.notes)
    yield from map(warning, recording.source.warnings)


def _camera_findings(recording: Recording) -> Iterator[Finding]:
    source, cameras, causes = recording.source, cameras_of(recording), unreadable(recording)
    if kept := [f"{quoted(k)} as {quoted(v)}" for k, v in cameras.items() if k not in causes]:
        yield note(f"Cameras, whose frames `load` keeps: {', '.join(kept)}.")
    for name, cause in causes.items():
        yield note(f"Frames of {quoted(name)} cannot be kept: {cause}.")
    if others := [name for name in source.images if name not in cameras]:
        yield note(f"Not read, as they follow a step or describe a camera: {shown(others)}.")


def _changed_arguments(own: TaskSpec, task: Task) -> str:
    """The file's arguments that are neither those given nor the task's defaults, as flags."""
    given = task.arguments
    changed = {
        k: v for k, v in own.env_args.items() if k != "render_mode" and given.get(k, ...) != v
    }
    return " ".join(f"--env-arg {name}={json.dumps(value)}" for name, value in changed.items())


def _share(count: int, rows: int) -> str:
    return f"{count:,} of {rows:,} rows ({count / rows:.0%})"
