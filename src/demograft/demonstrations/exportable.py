"""Which of a table's episodes and cameras an export holds. Whatever it leaves out is said."""

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.base.wording import counted
from demograft.formats.names import quoted, shown
from demograft.formats.source import FILTER_KEYS
from demograft.formats.writers.cameras import Camera, cameras_to_write
from demograft.formats.writers.rows import Exported
from demograft.rollouts.success import succeeded
from demograft.trajectories.frames import CAMERAS, FRAMES, MISSING, NEXT, open_frames
from demograft.trajectories.models import MODEL_FILE, MODELS, stored_models
from demograft.trajectories.naming import first_rows
from demograft.trajectories.reader import Table

FOR_IMITATION = ("lerobot", "robomimic")  # whose trainers take every episode for a demonstration
WITH_FRAMES = (*FOR_IMITATION, "minari")
ALLOW = "To export what there is, pass --allow-missing."


def episodes_to_export(table: Table, format: str) -> np.ndarray | None:
    """A mask of the episodes, or None for all. A user's own demonstrations are never judged.

    Elsewhere than in imitation, a failed branch is data: it shows the value of its start.
    """
    is_augmented = "source_episode_id" in table.columns
    if format == "npz-per-state" or not (is_augmented or table.metadata.kind == "episodes"):
        return None
    failed, what = ~succeeded(table), "episode"
    if format not in FOR_IMITATION:
        if not is_augmented or table.metadata.kind == "episodes":
            return None
        failed &= np.isnan(first_rows(table, ["source_episode_id"])["source_episode_id"])
        what = "scene"
    if failed.all():
        raise DemograftError(
            f"{table.path}: none of its {counted(len(failed), what)} ends in success, so none is a "
            "demonstration. Use a better teacher or a longer horizon, or pass --keep-failed."
        )
    if count := int(failed.sum()):
        text = f"Left out: {counted(count, f'failed {what}')}, of {len(failed):,} episodes."
        log.warning("%s To keep them, pass --keep-failed.", text)
    return ~failed


def cameras_to_export(rows: Exported, format: str, allow_missing: bool) -> list[Camera]:
    """Stops at a camera that lacks frames of the exported rows, if the format would hold them."""
    table, frames = rows.table, open_frames(rows.table.path)
    held = frames.sizes if frames else {}
    due = {name: name for name in held} | rows.origin.get(CAMERAS, {})
    if format != "robomimic":  # whose layout alone repeats each frame as the one after a step
        due = {name: original for name, original in due.items() if not name.startswith(NEXT)}
    if due and format not in WITH_FRAMES:
        log.warning(
            "%s holds no images, so the cameras %s are left out. These formats keep them: %s.",
            format, shown(list(due)), ", ".join(WITH_FRAMES),
        )  # fmt: skip
        return []

    def is_whole(name: str) -> bool:
        if frames is None or name not in held:
            return False
        return all(frames.shown(name, e.start, e.stop) == len(e) for e in rows.episodes)

    whole = {name: original for name, original in due.items() if is_whole(name)}
    causes, lost = rows.origin.get(MISSING, {}), f"the table has lost its {FRAMES}"
    if lacking := [f"{quoted(k)} ({causes.get(k, lost)})" for k in due if k not in whole]:
        text = f"{table.path}: lacks frames of {' and of '.join(lacking)}."
        if not allow_missing:
            raise DemograftError(f"{text} Load the files again with those in place. {ALLOW}")
        log.warning("%s They are left out.", text)
    return cameras_to_write(frames, whole) if frames else []


def check_descriptions(table: Table, format: str, allow_missing: bool) -> None:
    """Only robomimic's files have a place for models and filter keys."""
    held = [name for name in (MODEL_FILE, FILTER_KEYS) if name in table.columns]
    if held and format != "robomimic":
        log.warning(
            "%s has no place for %s, which only robomimic keeps.", format, " or ".join(held)
        )
    elif MODEL_FILE in held:
        names = set(filter(None, first_rows(table, [MODEL_FILE])[MODEL_FILE]))
        if lacking := names - stored_models(table.path).keys():
            text = f"{table.path}: lacks the {MODEL_FILE} {MODELS}/{min(lacking)}."
            if not allow_missing:
                raise DemograftError(f"{text} Load the original files again. {ALLOW}")
            log.warning("%s Such episodes are written without one.", text)
