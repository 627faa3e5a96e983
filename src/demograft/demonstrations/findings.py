"""An audit's figures in plain words. A warning marks what a user should look into."""

from collections.abc import Iterator, Mapping
from typing import Any

from demograft.demonstrations.examine import Examined

POOR_REPLAY = 0.2  # standard deviations; another MuJoCo version costs about 0.02
POOR_REWARD = 0.1  # of the mean size of a reward

Finding = tuple[str, str]
NOTE, WARNING = "note", "warning"


def findings(figures: Mapping[str, Any], examined: Examined) -> list[dict[str, str]]:
    topics = (_order, _rows, _replay, _states, _rewards, _columns)
    return [{"level": level, "text": text} for t in topics for level, text in t(figures, examined)]


def _order(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    recording = examined.recording
    if figures["ordering"] == "unordered":
        surprising = recording.marks_ends and not recording.ends.all()
        yield WARNING if surprising else NOTE, (
            "The rows are unordered: a row does not follow from the one before"
            + (", although the file marks episodes" if surprising else "")
            + ". Each distinct row becomes a one-step episode."
        )
        return
    episodes, terminated = figures["episodes"], figures["terminated_episodes"]
    yield NOTE, (
        f"The rows are consecutive. Episodes: {episodes:,}, of which {terminated:,} end in a "
        f"termination and {episodes - terminated:,} are cut off."
    )
    if count := figures["unmarked_ends"]:
        yield WARNING, (
            f"Episode ends that the file does not mark: {count:,}. They are where the next row "
            "does not follow."
        )
    if count := figures["timeouts_marked_terminal"]:
        yield WARNING, (
            f"Episodes marked as terminated where the task does not terminate: {count:,}. They "
            "are time-outs, and load as truncated."
        )
    if count := figures["simulated_final_observations"]:
        yield NOTE, f"Final observations that the simulator fills in: {count:,}."


def _rows(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    rows = figures["rows"]
    if repeats := rows - figures["distinct_rows"]:
        yield NOTE, f"{_share(repeats, rows)} repeat an earlier one; {figures['distinct_rows']:,} are distinct."
    if count := figures["unusable_rows"]:
        yield WARNING, f"{_share(count, rows)} cannot be loaded: {examined.scan.fault}."
    if count := figures["out_of_bounds_rows"]:
        yield WARNING, f"{_share(count, rows)} have an action out of bounds, which loading clips."
    if count := figures["labelled_rows"]:
        yield NOTE, f"{_share(count, rows)} have a confidence label."


def _replay(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    task, error = examined.recording.task, figures["replay_error"]
    if task.robot is None:
        yield NOTE, (
            f"{task.spec.env} cannot be restored from a row, so nothing was replayed. "
            "These rows can be cloned, but not augmented."
        )
        return
    if error is None:
        yield NOTE, "There are too few next observations to compare a replay with."
        return
    if shift := figures["action_shift"]:
        yield WARNING, (
            f"The actions are shifted: row i{shift:+d} holds the action taken in row i's state. The "
            f"replay error is {figures['replay_error_as_stored']:.2g} standard deviations as "
            f"stored, and {error:.2g} with --shift-actions {shift}."
        )
    text = f"The median one-step replay error is {error:.2g} standard deviations, over {figures['replayed_rows']:,} rows."
    if error > POOR_REPLAY:
        yield WARNING, f"{text} That is too much for {task.spec.env}: check the task and its arguments."
    else:
        yield NOTE, text
    better = figures["better_env"]
    if better is None:
        yield NOTE, "The physics of v4 and v5 fit equally well."
    elif better == task.spec.env:
        yield NOTE, f"{better} fits better than the other version."
    else:
        yield WARNING, f"{better} fits better than {task.spec.env}. Consider --env {better}."


def _states(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    rows, inexact = figures["rows"], figures["inexact_rows"]
    if count := figures["clipped_rows"]:
        yield WARNING if inexact else NOTE, (
            f"{_share(count, rows)} have a clipped velocity. "
            + (f"Of them, {inexact:,} restore only approximately." if inexact else "The stored states make up for it.")
        )
    if count := figures["disagreeing_state_rows"]:
        yield WARNING, (
            f"{_share(count, rows)} have a stored state that disagrees with the observation. "
            "For those, the state is recovered from the observation instead."
        )
    elif figures["stored_state_rows"]:
        yield NOTE, "The stored states agree with the observations."


def _rewards(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    replay = examined.replay
    if count := figures["rows_without_reward"]:
        filled = "the simulator fills it in" if examined.recording.task.robot else "it stays null"
        yield NOTE, f"{_share(count, figures['rows'])} have no reward; {filled}."
    if figures.get("mean_return") is not None:
        yield NOTE, f"The mean recorded return is {figures['mean_return']:,.1f}."
    if replay.reward_shift:
        yield NOTE, "The rewards are shifted with the actions, and move with them."
    if replay.reward_error is not None and replay.reward_scale is not None:
        text = f"Recorded and simulated rewards differ by a median of {replay.reward_error:.2g}"
        if replay.reward_error > POOR_REWARD * replay.reward_scale:
            yield WARNING, f"{text}, on rewards of about {replay.reward_scale:.2g}. The recorded ones are kept."
        else:
            yield NOTE, f"{text}."


def _columns(figures: Mapping[str, Any], examined: Examined) -> Iterator[Finding]:
    recording = examined.recording
    spec, robot, own = recording.task.spec, recording.task.robot, recording.source.task
    if recording.mapped_from:
        yield WARNING, (
            f"Observations have {recording.mapped_from} values, as in other versions of this task. "
            f"The {spec.observation_size} that {spec.env} observes are kept."
        )
    if robot and robot.state_size < spec.observation_size and not examined.scan.std[-6 * (robot.model.nbody - 1) :].any():
        yield WARNING, (
            f"The file's contact forces never change, while those of {spec.env} do. "
            "Use a version or arguments that leave them out of the observation."
        )
    if own and recording.task.installed and own.env_args and own.env_args != spec.env_args:
        yield WARNING, f"The file was made with the arguments {own.env_args}, not {spec.env_args}."
    if ignored := recording.source.ignored:
        shown = ", ".join(repr(name[:40]) for name in ignored[:8]) + ", ..." * (len(ignored) > 8)
        yield NOTE, f"Not read: {shown}."


def _share(count: int, rows: int) -> str:
    return f"{count:,} of {rows:,} rows ({count / rows:.0%})"
