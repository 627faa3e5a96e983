"""An audit's figures in plain words. A warning marks what a user should look into."""

from collections.abc import Iterator, Mapping
from typing import Any

from demograft.demonstrations.examine import Examined
from demograft.simulation.restoring import POOR_REPLAY

POOR_REWARD = 0.1  # of the mean size of a reward

Figures = Mapping[str, Any]
Finding = dict[str, str]


def note(text: str) -> Finding:
    return {"level": "note", "text": text}


def warning(text: str) -> Finding:
    return {"level": "warning", "text": text}


def findings(figures: Figures, examined: Examined) -> list[Finding]:
    topics = (_order, _flags, _rows, _replay, _states, _rewards, _columns)
    return [finding for topic in topics for finding in topic(figures, examined)]


def _order(figures: Figures, examined: Examined) -> Iterator[Finding]:
    recording = examined.recording
    if figures["ordering"] == "unordered":
        text = "The rows are unordered, so each distinct one becomes a one-step episode."
        if recording.marks_ends and not recording.ends.all():
            yield warning(f"{text} The file marks episodes, but no row follows from the last.")
        else:
            yield note(text)
        return
    episodes, terminated = figures["episodes"], figures["terminated_episodes"]
    yield note(
        f"The rows are consecutive. Episodes: {episodes:,} ({terminated:,} terminated, "
        f"{episodes - terminated:,} cut off)."
    )
    if count := figures["unmarked_ends"]:
        yield warning(
            f"Episode ends that the file does not mark: {count:,}. They are where the next row "
            "does not follow."
        )
    if count := figures["simulated_final_observations"]:
        yield note(f"Final observations that the simulator fills in: {count:,}.")


def _flags(figures: Figures, examined: Examined) -> Iterator[Finding]:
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


def _rows(figures: Figures, examined: Examined) -> Iterator[Finding]:
    rows, distinct = figures["rows"], figures["distinct_rows"]
    if rows > distinct:
        yield note(f"{_share(rows - distinct, rows)} are repeats; {distinct:,} are distinct.")
    if count := figures["unusable_rows"]:
        yield warning(f"{_share(count, rows)} cannot be loaded: {examined.scan.fault}.")
    if count := figures["out_of_bounds_rows"]:
        yield warning(f"{_share(count, rows)} have an action out of bounds, which loading clips.")
    if count := figures["labelled_rows"]:
        yield note(f"{_share(count, rows)} have a confidence label.")


def _replay(figures: Figures, examined: Examined) -> Iterator[Finding]:
    recording, error = examined.recording, figures["replay_error"]
    task, env = recording.task, recording.task.spec.env
    if recording.restore_fault:
        yield warning(f"Nothing was replayed. {recording.restore_fault}")
        return
    if error is None and not recording.replays:
        lack = f" without its {' and '.join(task.needed_columns)}" if task.state_widths else ""
        yield note(
            f"{env} cannot be restored from a row{lack}, so nothing was replayed. "
            "These rows can be cloned, but not augmented."
        )
        return
    if error is None:
        yield note("Without next observations, the replay error and the version cannot be told.")
        return
    if shift := figures["action_shift"]:
        yield warning(
            f"The actions are shifted: row i{shift:+d} holds the action taken in row i's state. "
            f"The replay error is {figures['replay_error_as_stored']:.2g} standard deviations as "
            f"stored, and {error:.2g} with --shift-actions {shift}."
        )
    text = (
        f"The median one-step replay error is {error:.2g} standard deviations, over "
        f"{figures['replayed_rows']:,} rows."
    )
    if error > POOR_REPLAY:
        doubts = "the task and" if task.robot else "the stored states, unless it is random, and"
        yield warning(f"{text} That is too much for {env}: check {doubts} its arguments.")
    else:
        yield note(text)
    if task.robot is None:
        return
    better = figures["better_env"]
    if better is None:
        yield note("The physics of v4 and v5 fit equally well.")
    elif better == env:
        yield note(f"{better} fits better than the other version.")
    else:
        yield warning(f"{better} fits better than {env}. Consider --env {better}.")


def _states(figures: Figures, examined: Examined) -> Iterator[Finding]:
    rows = figures["rows"]
    if count := figures["clipped_rows"]:
        text = f"{_share(count, rows)} have a clipped velocity."
        if inexact := figures["inexact_rows"]:
            yield warning(f"{text} Of them, {inexact:,} restore only approximately.")
        else:
            yield note(f"{text} The stored states make up for it.")
    if count := figures["disagreeing_state_rows"]:
        yield warning(
            f"{_share(count, rows)} have a stored state that disagrees with the observation. "
            "For those, the state is recovered from the observation instead."
        )
    elif (count := figures["stored_state_rows"]) and examined.recording.task.robot:
        yield note("The stored states agree with the observations.")
    elif count:
        yield note(f"{_share(count, rows)} have a state to restore.")


def _rewards(figures: Figures, examined: Examined) -> Iterator[Finding]:
    replay = examined.replay
    if count := figures["rows_without_reward"]:
        filled = "the simulator fills it in" if examined.recording.replays else "it stays null"
        yield note(f"{_share(count, figures['rows'])} have no reward; {filled}.")
    if figures.get("mean_return") is not None:
        yield note(f"The mean recorded return is {figures['mean_return']:,.1f}.")
    if replay.reward_shift:
        yield note("The rewards are shifted with the actions, and move with them.")
    if replay.reward_error is not None and replay.reward_scale is not None:
        text = (
            f"Recorded and simulated rewards differ by a median of {replay.reward_error:.2g}, on "
            f"rewards of about {replay.reward_scale:.2g}. The recorded ones are kept."
        )
        yield (warning if replay.reward_error > POOR_REWARD * replay.reward_scale else note)(text)


def _columns(figures: Figures, examined: Examined) -> Iterator[Finding]:
    recording = examined.recording
    spec, robot, own = recording.task.spec, recording.task.robot, recording.source.task
    if recording.mapped_from:
        yield warning(
            f"Observations have {recording.mapped_from} values, as in other versions of this "
            f"task. The {spec.observation_size} that {spec.env} observes are kept."
        )
    if robot and robot.contact_size and not examined.scan.std[-robot.contact_size :].any():
        yield warning(
            f"The file's contact forces never change, while those of {spec.env} do. "
            "Use a version or arguments that leave them out of the observation."
        )
    if own and recording.task.installed and own.env_args and own.env_args != spec.env_args:
        yield warning(f"The file was made with the arguments {own.env_args}, not {spec.env_args}.")
    if ignored := recording.source.ignored:
        shown = ", ".join(repr(name[:40]) for name in ignored[:8]) + ", ..." * (len(ignored) > 8)
        yield note(f"Not read: {shown}.")


def _share(count: int, rows: int) -> str:
    return f"{count:,} of {rows:,} rows ({count / rows:.0%})"
