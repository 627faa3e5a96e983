"""How a run that is not solved ended: where it stuck, and what to try.

It is read from the latest episodes of training, so it takes no steps. Most of those had noise.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from demograft.base import spaces
from demograft.base.outputs import write_bytes
from demograft.base.progress import log
from demograft.base.wording import counted
from demograft.learning.curriculum.demos import SuccessfulDemos
from demograft.learning.curriculum.outcomes import KEPT, Outcomes
from demograft.learning.run import Run
from demograft.learning.success.attempts import Attempts

PICTURE_FILE = "stuck.png"
FEWEST_EPISODES = 32  # from resets, from which anything is concluded
ADVANCING = 0.15  # a frontier that came this far in the last third of the run has not stuck
OFTEN = 0.2  # Once this share of the episodes from resets succeed, the frontier no longer matters.
LAPSING = 0.15  # of the rehearsals, if that is also most of those that fail
CLEAR_DIFFERENCE = 4.0  # in standard errors; it is the best of many splits


class Finding(NamedTuple):
    text: str
    draw: Callable[[], list[bytes]] = list


def conclude(run: Run, curriculum: Attempts, demos: SuccessfulDemos) -> None:
    """Log the verdict, and add it to the summary. Any picture goes beside the policy."""
    steps, pairs = f"{run.simulator_steps:,} steps", run.summary.get("paired_validation")
    text = f"Not shown to be solved after {steps}."
    if pairs:
        scenes = counted(pairs["episodes"], "new scene")
        share = pairs["result" if run.summary["saved"] == "trained" else "clone_result"]
        text += f" The saved policy succeeded in {share:.0%} of {scenes}."
    finding = _finding(run, curriculum, demos)
    text += f" {finding.text}"
    for picture in finding.draw():
        write_bytes(run.draft.folder / PICTURE_FILE, picture)
        text += f" See {PICTURE_FILE}, beside the policy."
    run.summary["verdict"] = text
    log.info("%s", text)


def _finding(run: Run, curriculum: Attempts, demos: SuccessfulDemos) -> Finding:
    resets, branches = curriculum.latest_resets, curriculum.latest_branches
    share = resets.succeeded.mean() if len(resets) >= FEWEST_EPISODES else 0
    history, lapses = run.summary["frontier"], float(curriculum.rehearsed_lapses)
    if lapses > max(LAPSING, (1 - float(curriculum.rehearsed_success)) / 2):
        text = (
            "Most of its latest failures had reached success, and lost it before the time limit. "
            "Raise steps, or if a success need not last so long, lower max_episode_steps."
        )
        return Finding(text, _in_scenes(run, resets, demos).draw)
    if share >= OFTEN or (not history and len(resets) >= FEWEST_EPISODES):
        return _in_scenes(run, resets, demos)
    if not history or len(branches) < KEPT:
        return Finding("It had too few episodes to tell why. Raise steps.")
    means = np.array(history["mean"])
    early = np.array(history["simulator_steps"]) <= run.simulator_steps * 2 / 3
    place = f"Its frontier is {curriculum.place()}"
    if means[-1] - means[early].max(initial=0) > ADVANCING:
        return Finding(f"{place}, and was still advancing. Raise steps.")
    if means[-1] >= 1:
        advice = (
            "It has learned the demonstrated scene, and not the ones that resets draw. Add a "
            "demonstration in one of those, and check that the observation shows what they change."
        )
        return Finding(f"{place}. {advice}", _in_scenes(run, resets, demos).draw)

    def draw() -> list[bytes]:
        from demograft.learning.success.stuck_plot import branch_success  # slow to import

        return [branch_success(branches, curriculum.typical_path, demos, curriculum.frontier_step)]

    advice = (
        "It finishes the job from later steps, and has stuck there. Watch that moment with "
        "`demograft video`. If it needs precision, lower noise; if the observation does not show "
        "what matters then, add that; otherwise give another demonstration."
    )
    return Finding(f"{place}. {advice}", draw)


def _in_scenes(run: Run, resets: Outcomes, demos: SuccessfulDemos) -> Finding:
    def draw() -> list[bytes]:
        from demograft.base.scene_maps import Scenes, scene_maps  # slow to import

        maps = {"The latest scenes of training": Scenes(resets.starts, resets.succeeded)}
        shown = demos.rows["observation"][demos.ends - demos.lengths]
        return scene_maps(maps, shown, run.task.spec, True, split and split.column)

    if len(resets) < FEWEST_EPISODES:
        return Finding("")
    split, share = worst_scenes(resets.starts, resets.succeeded), resets.succeeded.mean()
    text = f"With its noise, it succeeded in {share:.0%} of its last {len(resets)} scenes."
    if share == 1:
        return Finding(text)
    if split is None:
        return Finding(f"{text} Its failures are in no particular ones. Raise steps.", draw)
    name = spaces.column_names(run.task.spec.observations)[split.column]
    return Finding(
        f"{text} Where {name} starts {split.side} {split.bound:.3g}, it did in {split.share:.0%}. "
        "Add a demonstration in such a scene, or raise steps.",
        draw,
    )


class Split(NamedTuple):
    column: int
    side: str
    bound: float
    share: float  # of the episodes on that side, that succeeded


def worst_scenes(starts: np.ndarray, succeeded: np.ndarray) -> Split | None:
    """Return the bound on one column that best tells failures from successes, if any does."""
    count, rate = len(succeeded), succeeded.mean()
    if rate in (0, 1):
        return None
    order = np.argsort(starts, axis=0, kind="stable")
    values, below = np.take_along_axis(starts, order, 0), np.arange(1, count)[:, None]
    wins = np.cumsum(succeeded[order], axis=0)[:-1]
    shares = wins / below, (succeeded.sum() - wins) / (count - below)
    error = np.sqrt(rate * (1 - rate) * count / (below * (count - below)))
    is_cut = (np.diff(values, axis=0) > 0) & (np.minimum(below, count - below) >= count / 10)
    clearness = np.where(is_cut, abs(shares[0] - shares[1]) / error, 0)
    # Of columns that say the same, the first is taken.
    column, row = np.unravel_index(clearness.T.argmax(), clearness.T.shape)
    if clearness[row, column] < CLEAR_DIFFERENCE:
        return None
    share, side = min(zip((each[row, column] for each in shares), ("below", "above")))
    return Split(int(column), side, float(values[row : row + 2, column].mean()), float(share))
