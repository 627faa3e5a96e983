"""Finding the ends of episodes that a file does not mark.

An episode is split only where the file or the simulator bears that out, or where every jump in the
file stands far out from all of its steps. `unknown_ends` names what is left in doubt.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from demograft.demonstrations.continuity import JUMP, Continuity, median
from demograft.demonstrations.inspection import FEWEST_ROWS, Inspection
from demograft.demonstrations.marks import timestamp_gaps
from demograft.demonstrations.repairs import Repair

SEARCHED_WHOLE = 100_000  # rows; in a longer file, the simulator only tries those before a reset
# These were chosen on the public files and on random play, with the files' marks taken away.
LEAST_STEP = 0.25  # standard deviations, by which a reset moves the observation
MANY, MOST = 0.3, 0.5  # shares of the columns; a contact or a switch makes fewer of them jump
RETURN = 0.3  # a jump returns to a start if it lands within this share of its length from one
MARGIN = 4  # how much more surprising every end must be than any step, to leave no doubt
KNOWN_STARTS = 8
LONGEST_UNMARKED = 1000  # rows that are taken for one episode, if nothing says otherwise
TELLING_COLUMNS = 16  # with which no row comes near a start by chance


class Jumps(NamedTuple):
    """The rows whose next one is far away, and what each of those steps looks like."""

    rows: np.ndarray
    surprise: np.ndarray
    share: np.ndarray  # of the columns that jump
    isolation: np.ndarray  # its length over that of the longer step beside it
    returns: np.ndarray  # whether it lands near the first row of an episode

    @property
    def like_resets(self) -> np.ndarray:
        return (self.surprise > JUMP) & ((self.share > MOST) | self.returns)

    @property
    def suspect(self) -> np.ndarray:
        """Those that hardly any episode has. Where nothing can be predicted, any return is."""
        plain = (self.share > MOST) | ((self.share >= MANY) & (self.isolation > 5))
        return ((self.surprise > JUMP) & plain) | (~(self.surprise < 0.5) & self.returns)


def find_unmarked_ends(file: Inspection) -> Inspection:
    """End an episode wherever the next row is shown not to follow."""
    recording, continuity = file.recording, Continuity(file)
    found = file.scan.links == 0
    if continuity.simulated:
        found[_simulated_breaks(file, continuity)] = True
    elif "episode" not in recording.labels:
        found[_time_limits(file, continuity)] = True
        if not recording.marks_every_end:
            found[_resets(file, continuity)] = True
    if not (count := int((found := found & ~recording.ends).sum())):
        return file
    text = (
        f"Episode ends that the file does not mark: {count:,}. They are where the next row does "
        "not follow."
    )
    split = replace(recording, boundary=recording.boundary | found)
    return file.repaired(split, Repair("find_unmarked_ends", count, text))


def unknown_ends(file: Inspection) -> str | None:
    """Why the file's episodes cannot be told apart, if rows that were not simulated suggest so."""
    recording, continuity = file.recording, Continuity(file)
    if recording.source.is_own or continuity.simulated or file.scan.fault:
        return None
    jumps = _jumps(file, continuity)
    if recording.marks_every_end or any(flags[-1] for flags in recording.flags.values()):
        rows = _takes_in_marked_episodes(file, jumps)
        cause, fix = "has several takes in one episode", "Give each take its own episode"
    else:
        rows = np.union1d(jumps.rows[jumps.suspect], _rests_at_the_start(file))
        cause, fix = "does not mark where its episodes end", "Add an episode column"
    rows = rows[recording.inexact[rows] | (file.replayed is None)]
    simulate = "" if file.task.installed else ", or give --env so that the simulator finds them"
    if len(rows):
        places = ", ".join(recording.place(row + 1) for row in rows[:3])
        more = f" and at {len(rows) - 3:,} more" if len(rows) > 3 else ""
        return f"it {cause}: the task seems to start again at {places}{more}. {fix}{simulate}."
    says_nothing = not (recording.marks_every_end or "step" in recording.labels)
    says_nothing &= len(recording.firsts) == 1 and not any(map(np.any, recording.flags.values()))
    if says_nothing and recording.rows > LONGEST_UNMARKED and not file.task.installed:
        return f"it {cause}, and its {recording.rows:,} rows may be several. {fix}{simulate}."
    return None


def _takes_in_marked_episodes(file: Inspection, jumps: Jumps) -> np.ndarray:
    """A file's marks are doubted only for whole leaps, which return to a start or recur."""
    recording = file.recording
    unexplained = ~np.isin(jumps.rows, timestamp_gaps(recording))
    leaps = jumps.like_resets & (jumps.share > MOST) & (jumps.isolation > JUMP) & unexplained
    episode = np.searchsorted(recording.firsts, jumps.rows, "right")
    recur = np.bincount(episode, leaps & (jumps.share > 0.75))[episode] > 1
    rows = jumps.rows[leaps & (jumps.returns | recur)]
    # Marks that never change say little, and terminations alone may hide time-outs.
    if len(recording.firsts) == 1 or not recording.marks_every_end:
        suspects = jumps.rows[jumps.suspect & (jumps.returns | jumps.like_resets) & unexplained]
        return np.union1d(rows, suspects) if (np.diff(suspects) > FEWEST_ROWS).any() else rows
    return np.asarray(rows)


def _may_end(file: Inspection) -> np.ndarray:
    """The rows that could be unmarked ends.

    A stored next observation that is the next row's shows a true step. But some loggers store the
    next reset's at an episode's end, so the file has to show that it ends episodes in another way.
    """
    recording, links, usable = file.recording, file.scan.links, file.scan.usable
    shows_ends = not file.task.installed and bool((links == 0).any())
    is_true_step = (links == 1) & (recording.marks_every_end or shows_ends)
    return np.asarray(~recording.ends & usable & np.roll(usable, -1) & ~is_true_step)


def _simulated_breaks(file: Inspection, continuity: Continuity) -> np.ndarray:
    recording, suspect = file.recording, _may_end(file)
    whole = recording.rows <= SEARCHED_WHOLE // (5 if recording.marks_every_end else 1)
    if file.task.observed_state and not whole:
        suspect &= np.roll(file.scan.looks_initial, -1) & ~file.scan.looks_initial
    elif file.steps_rows and not whole:
        suspect &= not recording.marks_every_end
    rows = np.flatnonzero(suspect)
    surprise = continuity.surprise(rows)
    rows, surprise = rows[surprise > 1], surprise[surprise > 1]
    resets, breaks = file.looks_initial(rows + 1), continuity.breaks(rows)
    if file.action_lag:  # near an episode's end, the action is then another episode's
        breaks &= resets
    # Several breaks in a row are rows that the simulator cannot explain, which the check reports.
    alone = ~np.isin(rows + 1, rows[breaks & ~resets]) & ~np.isin(rows - 1, rows[breaks & ~resets])
    lost_rows = breaks & alone & (file.scan.links[rows] != 1) & ("episode" not in recording.labels)
    sudden = surprise > JUMP
    if not file.task.observed_state:  # whose resets are known only roughly
        before, step, after = _steps_around(file, rows)
        sudden &= (step > LEAST_STEP) & (step > JUMP * np.minimum(before, after))
        sudden &= not recording.marks_every_end
        resets &= ~np.roll(recording.ends, 1)[rows]  # a scene may settle in its first step
    return np.asarray(rows[lost_rows | (resets & (breaks | sudden))])


def _resets(file: Inspection, continuity: Continuity) -> np.ndarray:
    """The ends that the observations alone show, in a file that does not mark them."""
    jumps = _jumps(file, continuity)
    ends = jumps.like_resets
    if file.task.installed:
        return np.asarray(jumps.rows[ends & file.looks_initial(jumps.rows + 1)])
    steps = np.nanmax(jumps.surprise[~ends], initial=0)
    is_clear = (jumps.surprise[ends] > MARGIN * steps).all() and ends[jumps.suspect].all()
    # One jump that leads to no start may as well be rows that were lost.
    is_reset = jumps.returns[ends].any() or (jumps.suspect.sum() > 2)
    return np.asarray(jumps.rows[ends & (is_clear and is_reset)])


def _jumps(file: Inspection, continuity: Continuity) -> Jumps:
    recording, varies = file.recording, continuity.varies
    can_tell = continuity.informative or len(varies) >= TELLING_COLUMNS
    may_end = _may_end(file) & (can_tell and not file.scan.whole_numbers)
    may_end &= ~np.roll(recording.ends, 1)  # a scene may settle in its first step
    starts, found = recording.fetch("observation", recording.firsts[:KNOWN_STARTS]), []
    for block in recording.blocks():
        rows = block[may_end[block]]
        before = recording.fetch("observation", rows)
        after = _unwrapped(before, recording.following(rows))
        far = (step := file.distance(before, after)) > LEAST_STEP
        rows, before, after, step = rows[far], before[far], after[far], step[far]
        moved = continuity.column_errors(rows, after) > 5
        moved &= np.abs(after - before)[:, varies] > LEAST_STEP * file.std[varies]
        previous, _, following = _steps_around(file, rows)
        nearest = np.fmin.reduce([file.distance(after, each[None]) for each in starts])
        isolation = step / (np.maximum(previous, following) + 1e-9)
        share = moved.sum(axis=1) / max(1, moved.shape[1])
        surprise = continuity.surprise(rows, after)
        found.append((rows, surprise, share, isolation, nearest < RETURN * step))
    return Jumps(*map(np.concatenate, zip(*found)))


def _unwrapped(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """`after`, without the jumps of angles that wrap and of quaternions that change their sign."""
    change = after - before
    for turn in (2 * np.pi, 360):
        wraps = (np.abs(np.abs(change) / turn - 1) < 0.15) & (np.abs(after) <= turn)
        after = after - wraps * np.sign(change) * turn
    flips = (np.abs(after + before) < 0.2 * np.abs(change)) & (np.abs(after) <= 1)
    is_unit = np.abs((np.square(after) * flips).sum(axis=1, keepdims=True) - 1) < 0.05
    return np.where(flips & is_unit & (flips.sum(axis=1, keepdims=True) > 2), -after, after)


def _steps_around(file: Inspection, rows: np.ndarray) -> list[np.ndarray]:
    """The lengths of the step before each row's, of its own, and of the one after it."""
    last = file.recording.rows - 1
    seen = [file.recording.fetch("observation", (rows + k).clip(0, last)) for k in range(-1, 3)]
    return [file.distance(*pair) for pair in pairwise(seen)]


def _rests_at_the_start(file: Inspection) -> np.ndarray:
    """The rows at which a robot has come to rest where the file began, and then sets out again.

    That is how the takes of a real arm follow each other, with no jump between them.
    """
    recording = file.recording
    if file.task.installed or file.scan.whole_numbers or file.scan.std.size < 3:
        return np.zeros(0, int)
    start, away, steps = recording.fetch("observation", np.arange(1)), [], []
    for rows in recording.blocks():
        observation = recording.fetch("observation", rows)
        away.append(file.distance(observation, start))
        steps.append(file.distance(observation, recording.following(rows)))
    reach, step = np.concatenate(away), np.concatenate(steps)
    far = reach > 0.5 * reach.max()
    resting = (reach < 0.1 * reach.max()) & (step < 0.05 * np.quantile(step, 0.9))
    visits = np.flatnonzero((far | resting) & _may_end(file))
    episode = np.searchsorted(recording.firsts, visits, "right")
    # The last row at rest before each outing but an episode's first.
    sets_out = ~far[visits[:-1]] & far[visits[1:]] & (np.diff(episode) == 0)
    outings = np.cumsum(far[visits])
    has_been_out = outings > (outings - far[visits])[np.searchsorted(episode, episode)]
    return np.asarray(visits[:-1][sets_out & has_been_out[:-1]])


def _time_limits(file: Inspection, continuity: Continuity) -> np.ndarray:
    """The rows at which an episode reaches the time limit and the next row does not follow."""
    recording, limit = file.recording, file.task.spec.max_episode_steps
    last = np.flatnonzero(recording.ends)
    lengths = np.diff(last, prepend=-1)
    if not limit or lengths.max() <= limit + 1:
        return np.zeros(0, int)
    # An episode may have one row more than the limit, which holds its final observation.
    for period in (limit, limit + 1):
        pieces = [np.arange(end - size + period, end, period) for end, size in zip(last, lengths)]
        rows = np.concatenate(pieces)
        may_end = _may_end(file)[rows]
        if not continuity.informative or file.scan.whole_numbers:
            exact = np.repeat(lengths % period == 0, [len(each) for each in pieces])
            return np.asarray(
                rows[exact & may_end & file.looks_initial(rows + 1) & (period == limit)]
            )
        surprise = continuity.surprise(rows)
        is_rule = not recording.marks_every_end and median(surprise) > 1 and len(rows) > 1
        found = rows[may_end & ((surprise > 1) & file.looks_initial(rows + 1) | is_rule)]
        if len(found):
            return np.asarray(found)
    return np.zeros(0, int)
