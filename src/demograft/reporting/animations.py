"""The report's animations: the demonstration, some augmentations, and the study's policy."""

import io
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from PIL import Image

from demograft.base.errors import DemograftError, MissingProgram
from demograft.base.wording import counted
from demograft.rendering.film import Film
from demograft.reporting.episodes import Episodes
from demograft.reporting.pages import number
from demograft.reporting.results import Results
from demograft.reporting.verdict import Question
from demograft.simulation.task import Task

SIZE, MOST_FRAMES, IN_A_GROUP = 192, 40, 3
FASTEST, SLOWEST, PAUSE = 0.05, 0.1, 0.9  # seconds that a frame is shown for, and the last one
QUALITY = 70  # of WebP, from 0 to 100
REDRAW = "dvc repro --force --single-item report"
NO_TASK = "An animation needs camera frames in the data, or a simulator to draw with."


class Choice(NamedTuple):
    episodes: Episodes
    place: int  # among them
    label: str
    failed: bool = False
    origin: str = ""


class Animation(NamedTuple):
    choice: Choice
    caption: str
    webp: bytes


class Group(NamedTuple):
    title: str
    choices: list[Choice]
    note: str = ""


def of_demonstrations(demos: Episodes) -> Group:
    """The one whose return is in the middle, among any that succeed."""
    good = np.flatnonzero(demos.success | ~demos.success.any())
    place = good[np.argsort(demos.returns[good], kind="stable")[len(good) // 2]]
    label = "Given" if len(demos.ids) == 1 else f"One of {len(demos.ids):,}"
    return Group("Demonstration", [Choice(demos, place, label)])


def of_augmentations(made: Episodes) -> Group:
    """New scenes that were kept, and the middle branch. Without scenes, branches from all along."""
    scenes, branches = np.flatnonzero(made.is_scene & made.success), np.flatnonzero(~made.is_scene)
    kept = branches[made.success[branches]]
    branches = kept if len(kept) else branches
    shown = [Choice(made, each, "New scene") for each in scenes[: IN_A_GROUP - bool(len(branches))]]
    parts = np.array_split(branches, IN_A_GROUP - len(shown)) if len(branches) else []
    shown += [Choice(made, part[len(part) // 2], "Branch") for part in parts if len(part)]
    return Group("Augmentations", shown)


def of_policy(results: Results, asked: Question) -> Group:
    """The first successes and the first failure in any seed. If there is no success signal, the
    first seed's best, middle and worst episodes."""
    subject, control = asked.subject, asked.control
    title = "The student" if asked.who == "the student" else subject.name
    title += " in new scenes" if subject.starts and not results.repeats_starts else ", evaluated"
    if not results.rates:
        own = next(iter(subject.episodes.values()))
        order = np.argsort(own.returns, kind="stable")
        labels = {order[len(order) // 2]: "Median", order[0]: "Worst", order[-1]: "Best"}
        ranked = [place for place in order[::-1] if place in labels]
        return Group(title, [Choice(own, place, labels[place]) for place in ranked])

    def first(seeds: dict[int, Episodes], succeeds: bool, label: str) -> list[Choice]:
        return [
            Choice(own, place, label, not succeeds, f"seed {seed}" if len(seeds) > 1 else "")
            for seed, own in seeds.items()
            for place in np.flatnonzero(own.success == succeeds)[:IN_A_GROUP]
        ]

    wins, note = first(subject.episodes, True, "Success"), ""
    if not (losses := first(subject.episodes, False, "Failure")):
        note = f"No episode of {asked.who} failed, in any seed."
        if control and (losses := first(control.episodes, False, f"Failure of {control.name}")):
            note += f" The failure shown is that of {control.name}, which it is compared with."
            losses = losses[:1]
    # A policy that mostly fails is not shown mostly succeeding.
    wins = wins[: IN_A_GROUP - bool(losses) - (subject.final(results.measure) < 0.5)]
    return Group(title, (wins + losses)[:IN_A_GROUP], note)


def animate(
    groups: Sequence[Group], task: Task | None, cameras: list[str], by_success: bool
) -> tuple[dict[str, list[Animation]], list[str]]:
    """The groups that could be drawn, by their titles, and the notes to go below them."""
    shown, notes = {}, list[str]()
    for title, choices, note in groups:
        try:
            shown[title] = [
                animation
                for episodes, own in groupby(choices, lambda each: each.episodes)
                for animation in _drawn(task, cameras, episodes, list(own), by_success)
            ]
            notes.append(note)
        except MissingProgram as error:
            notes.append(f"Animations are missing. {error}. Then run `{REDRAW}`.")
        except DemograftError as error:
            # A path would make the page differ from one checkout to the next.
            cause = str(error).replace(f"{choices[0].episodes.table.path}: ", "")
            notes.append(f"{title}: no animation. {cause}" if task else NO_TASK)
    return {k: each for k, each in shown.items() if each}, [*dict.fromkeys(filter(None, notes))]


def _drawn(
    task: Task | None,
    cameras: list[str],
    episodes: Episodes,
    choices: list[Choice],
    by_success: bool,
) -> Iterator[Animation]:
    table, ids = episodes.table, episodes.ids[[each.place for each in choices]]
    task = task.with_state_layout(table.metadata.state_layout) if task else Task(table.task)
    film = Film(task, table, ids, (SIZE, SIZE), cameras)
    seconds = film.step_seconds
    for index, choice in enumerate(choices):
        # With no success to wait for, a gait is better seen at its own pace than to its end.
        length, paced = episodes.lengths[choice.place], round(MOST_FRAMES * SLOWEST / seconds)
        end = episodes.settled(choice.place) if by_success else min(length, max(paced, MOST_FRAMES))
        steps = np.unique(np.linspace(0, end - 1, MOST_FRAMES).round().astype(int)).tolist()
        frames = [*film.frames(index, film.cameras[0], steps)]
        parts = [f"first {end:,} of " * int(end < length) + counted(length, "step"), choice.origin]
        if not by_success and np.isfinite(total := episodes.returns[choice.place]):
            parts.insert(0, f"return {number(total)}")
        if choice.label == "Success" and not episodes.ends_in_success[choice.place]:
            parts.append("lost by the end")
        parts.append("a replay, which differs from it" if film.misses[index] else "")
        pace = float(np.clip(seconds * end / len(steps), FASTEST, SLOWEST))
        yield Animation(choice, ", ".join(filter(None, parts)), _as_webp(frames, pace))


def _as_webp(frames: Sequence[np.ndarray], seconds: float) -> bytes:
    """An animated image, which plays even where a video would wait for a click."""
    first, *rest = map(Image.fromarray, frames)
    durations = [round(1000 * each) for each in [seconds] * len(rest) + [PAUSE]]
    with io.BytesIO() as content:
        options = {"append_images": rest, "duration": durations, "quality": QUALITY, "loop": 0}
        first.save(content, "webp", save_all=True, **options)
        return content.getvalue()
