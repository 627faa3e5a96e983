"""What a rendered table keeps of its source: the rows, the side files, and some cameras."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pyarrow.parquet as pq

from demograft.base.errors import DemograftError, reading
from demograft.base.outputs import MANIFEST
from demograft.base.paths import for_arrow
from demograft.base.progress import log
from demograft.rendering.settings import RenderSettings
from demograft.rendering.view import MOST_CAMERAS, View
from demograft.trajectories.frames import FRAMES, Clip, Frames
from demograft.trajectories.reader import BATCH_ROWS, Table
from demograft.trajectories.writer import write_table

SOURCE = "rendered_from"  # among the inputs, with the hash of the table


def kept_cameras(
    frames: Frames | None, options: RenderSettings
) -> tuple[list[str], dict[str, Any]]:
    """The names of the cameras that stay, and the `view` of all that are then drawn ones.

    Frames that a file brought stay. So do drawn ones, if one view describes the old and the new.
    """
    view = options.stored()
    if frames is None:
        return [], view
    kept = [name for name in frames.cameras if name not in options.names]
    if frames.view is None:
        return kept, view
    before = View.of(frames.view)
    drawn = [name for name in before.names if name in kept]
    is_alike = frames.view | {"cameras": None} == view | {"cameras": None}
    if drawn and is_alike and len(drawn) + len(options.cameras) <= MOST_CAMERAS:
        return kept, view | {"cameras": before.only(drawn).cameras + options.cameras}
    if drawn:
        log.warning("Left out, since they were drawn with other settings: %s.", ", ".join(drawn))
    return [name for name in kept if name not in drawn], view


def copy_clips(frames: Frames, cameras: list[str], folder: Path) -> list[Clip]:
    clips = [clip for camera in cameras for clip in frames.clips[camera]]
    names = {old: f"kept-{i:06d}.mp4" for i, old in enumerate(sorted({k.file for k in clips}))}
    for old, new in names.items():
        shutil.copyfile(frames.video(old), folder / FRAMES / new)
    return [clip._replace(file=names[clip.file]) for clip in clips]


def copy_rows(table: Table, folder: Path, cameras: list[str], digest: str) -> None:
    """The metadata names the cameras, so that their loss is noticed."""
    about = table.metadata
    origin = {key: value for key, value in about.origin.items() if key != "missing"}
    origin["cameras"] = {name: about.origin.get("cameras", {}).get(name, name) for name in cameras}
    changes = {"origin": origin, "inputs": about.inputs | {SOURCE: digest}}
    write_table(folder, _batches(table), about.model_copy(update=changes))


def side_files(table: Table) -> list[Path]:
    """All but the frames. DVC may link every file to its cache, but no other link is followed."""
    tops = [each for each in table.path.glob("_*") if each.name not in (FRAMES, MANIFEST)]
    found = sorted(each for top in tops for each in (top, *top.rglob("*")) if each.is_file())
    for each in () if table.parts[0].is_symlink() else found:
        if not each.resolve().is_relative_to(table.path.resolve()):
            raise DemograftError(f"{each}: is a link to outside the table. Put the file there.")
    return found


def copy_files(files: list[Path], source: Path, folder: Path) -> None:
    for each in files:
        (copy := folder / each.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(each, copy)


def _batches(table: Table) -> Iterator[dict[str, Any]]:
    with reading(table.path, "a trajectory table"):
        for part in table.parts:
            with pq.ParquetFile(for_arrow(part), pre_buffer=False) as file:
                for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                    columns = dict(zip(batch.schema.names, batch.columns))
                    yield columns | {"step": batch["step"].to_numpy()}
