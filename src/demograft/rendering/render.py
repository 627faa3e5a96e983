"""`render`: the same table, with camera frames of its stored states."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from demograft.base.cluster import scheduler_address
from demograft.base.errors import DemograftError
from demograft.base.hashing import hash_json, hash_path, software
from demograft.base.machine import worker_count
from demograft.base.outputs import check_folder, output_folder, write_bytes
from demograft.base.progress import log, progress
from demograft.rendering import copying
from demograft.rendering.settings import RenderSettings
from demograft.rendering.shards import Painter, Shard, paint_sent, shards_of
from demograft.rendering.workers import open_processes
from demograft.simulation.opengl import back_end
from demograft.simulation.sharding import open_cluster, run_shards
from demograft.simulation.task import Task
from demograft.simulation.tasks import task_for
from demograft.simulation.user_code import code_hash
from demograft.simulation.user_files import packages_of
from demograft.trajectories.frames import FRAMES, Clip, open_frames, write_index
from demograft.trajectories.reader import Table

COMPRESSION = 10  # Lossless video of a simulator is seldom larger than its pixels over this.


def render(
    table: Path | str,
    *,
    out: Path | str,
    env: str | None = None,
    env_args: Mapping[str, Any] | None = None,
    success: str | None = None,
    workers: int | None = None,
    scheduler: str | None = None,
    **settings: Any,
) -> dict[str, int]:
    """Copy `table` to the folder `out`, with a frame of every row from each of the `cameras`.

    `settings` are those of `RenderSettings`. `workers` and `scheduler` (a Dask address) change
    where the work runs and never its bytes. An interrupted job continues from its finished shards.
    Returns the counts of `rows` and of `frames` drawn.
    """
    options, out, source = RenderSettings.parse(settings), Path(out), Table(table)
    kind, cores = source.metadata.kind, worker_count(workers)
    _require_own(out, kind)
    task, frames = task_for(source, env, env_args, success), open_frames(source.path)
    (kept, view), beside = copying.kept_cameras(frames, options), copying.side_files(source)
    painter, digest = Painter(task, source.metadata, str(table), options), hash_path(source.path)
    _warn_of_approximate_states(source)
    packages = software("av", "fast-simplification", *packages_of([task.spec.env], Path()))
    code = [code_hash(task.spec.env, Path()), packages, back_end()]
    key = hash_json([digest, task.spec.model_dump(), options.model_dump(), code])
    drawn = source.rows * len(options.cameras)
    size = drawn * 3 * options.size**2 // COMPRESSION
    size += sum(each.stat().st_size for each in (*source.parts, *beside))

    with painter.cameras, output_folder(out, kind, key, size) as draft:
        (draft.folder / FRAMES).mkdir(exist_ok=True)
        shards = shards_of(task, source, options, painter.cameras.by_route)
        with progress("Rendering (rows)", source.rows) as advance:
            clips = _draw(task, painter, shards, draft.folder, cores, scheduler, advance)
        sizes = {name: frames.cameras[name] for name in kept} if frames else {}
        sizes |= dict.fromkeys(options.names, (options.size, options.size))
        clips += copying.copy_clips(frames, kept, draft.folder) if frames else []
        write_index(draft.folder, sizes, clips, view)
        copying.copy_files(beside, source.path, draft.folder)
        copying.copy_rows(source, draft.folder, list(sizes), digest)
    return {"rows": source.rows, "frames": drawn}


def _draw(
    task: Task,
    painter: Painter,
    shards: Iterator[Shard],
    folder: Path,
    cores: int,
    scheduler: str | None,
    advance: Callable[[int], object],
) -> list[Clip]:
    """Write the videos that `folder` lacks, and return the clips of all."""
    clips: list[list[Clip]] = []  # by the shard

    def missing() -> Iterator[Shard]:
        is_announced = False
        for shard in shards:
            cameras, rows = enumerate(painter.cameras.names), shard.rows
            own = [Clip(k, rows.start, len(rows), f"{shard.index:06d}-{i}.mp4") for i, k in cameras]
            clips.append(own)
            if not all((folder / FRAMES / clip.file).exists() for clip in own):
                yield shard
                continue
            advance(len(rows))
            if not is_announced:
                log.info("Resuming: the shards that are finished are kept.")
                is_announced = True

    if first := list(islice(rest := missing(), cores)):
        if address := scheduler_address(scheduler):
            there = partial(paint_sent, painter.order())
            opened = open_cluster(address, task, (), there, painter.paint)
        else:
            opened = open_processes(painter, task.spec.env, len(first), first[0])
        with opened as place:
            for index, videos in run_shards(place, chain(first, rest)):
                for clip, video in zip(clips[index], videos):
                    write_bytes(folder / FRAMES / clip.file, video)
                advance(clips[index][0].length)
    return list(chain(*clips))


def _require_own(out: Path, kind: str) -> None:
    """`load` and `augment` write tables of these kinds too, which must not be replaced."""
    check_folder(out, kind)
    if any(out.glob("*.parquet")) and copying.SOURCE not in Table(out).metadata.inputs:
        raise DemograftError(f"{out}: is a table that render did not make. Choose another --out.")


def _warn_of_approximate_states(table: Table) -> None:
    if "state_exact" not in table.columns:
        return
    if count := sum(int((~each["state_exact"]).sum()) for each in table.batches(["state_exact"])):
        log.warning(
            "%s: %s of its %s states are approximate (state_exact is false), and so are their "
            "frames.", table.path, f"{count:,}", f"{table.rows:,}",
        )  # fmt: skip
