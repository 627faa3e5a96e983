"""A shard: a run of a table's rows, whose videos depend on nothing but it and the `Order`."""

import io
import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from demograft.base.errors import DemograftError
from demograft.rendering.cameras import open_cameras
from demograft.rendering.episodes import Replayer, lacking, stored_episodes
from demograft.rendering.habits import habits
from demograft.rendering.settings import RenderSettings
from demograft.rendering.view import OWN
from demograft.simulation import packages, user_code
from demograft.simulation.task import Task
from demograft.simulation.tasks import make_task
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Metadata, Rows, take
from demograft.trajectories.video import KEY_INTERVAL, VideoWriter

# A few seconds of work. MuJoCo's full quality is slow at any size.
SHARD_PIXELS, SLOW_ROWS = 2048 * 84**2, 128
PIXELS_AT_ONCE = 16 * 84**2  # of each camera


class Piece(NamedTuple):
    """Rows of one episode. The first `skipped` are there only to be replayed."""

    rows: Rows
    skipped: int


@dataclass(frozen=True)
class Shard:
    index: int
    pieces: list[Piece]

    @property
    def rows(self) -> range:
        first, last = self.pieces[0], self.pieces[-1]
        return range(first.rows["row"][first.skipped], last.rows["row"][-1] + 1)


def shards_of(task: Task, table: Table, options: RenderSettings, by_route: bool) -> Iterator[Shard]:
    """Whole episodes, but for those that are longer than a shard."""
    size = max(1, SHARD_PIXELS // max(options.size, 84) ** 2 // KEY_INTERVAL) * KEY_INTERVAL
    if options.quality == "full" and (options.cameras != [OWN] or habits(task).is_stock):
        size = min(size, SLOW_ROWS)
    index, filled, pieces = 0, 0, list[Piece]()
    for episode in stored_episodes(task, table):
        stands_alone = not (by_route or lacking(task, episode))
        for start in range(0, length := len(episode["row"]), size):
            first = start if stands_alone else 0
            pieces.append(Piece(take(episode, slice(first, start + size)), start - first))
            if (filled := filled + min(size, length - start)) >= size:
                yield Shard(index, pieces)
                index, filled, pieces = index + 1, 0, []
    if pieces:
        yield Shard(index, pieces)


class Painter:
    """Draws the shards of the table that `about` describes, and that messages call `name`."""

    def __init__(self, task: Task, about: Metadata, name: str, options: RenderSettings) -> None:
        self._task, self._job, self.is_stopped = task, (about, name, options), False
        self.cameras = open_cameras(task, options)
        self._replayer = Replayer(task, about, name, self.cameras.by_route)
        self._at_once = max(1, PIXELS_AT_ONCE // options.size**2)

    def paint(self, shard: Shard) -> list[bytes]:
        """A video for each camera."""
        files = {name: io.BytesIO() for name in self.cameras.names}
        with ExitStack() as stack:
            writers = {name: stack.enter_context(VideoWriter(each)) for name, each in files.items()}
            for piece, skipped in shard.pieces:
                rows = self._replayer.complete(piece)
                for start in range(skipped, len(rows["row"]), self._at_once):
                    if self.is_stopped:
                        raise DemograftError("render: was cancelled.")
                    pixels = self.cameras.draw(take(rows, slice(start, start + self._at_once)))
                    for name, writer in writers.items():
                        writer.add(pixels[name], starts_episode=start == skipped)
        return [each.getvalue() for each in files.values()]

    def order(self) -> "Order":
        """What another process needs to paint as this does. A script's class goes as its code."""
        task = None if self._task.batched else replace(self._task, verdicts={})
        spec = self._task.spec
        try:
            return Order(spec.env, cloudpickle.dumps((spec, task, self._job)))
        except Exception as error:
            raise DemograftError(
                f"{spec.env}: its registration cannot be sent to another process ({error})."
            ) from error


class Order(NamedTuple):
    env: str
    packed: bytes


def paint_sent(order: Order, shard: Shard) -> list[bytes]:
    return _painter(order).paint(shard)


@cache
def _painter(order: Order) -> Painter:
    packages.register(order.env)
    if ":" in order.env:
        user_code.import_module(order.env, Path())
    with user_code.blaming(order.env):
        spec, task, job = pickle.loads(order.packed)
    return Painter(task or make_task(spec.env, spec.env_args, success=spec.success), *job)


def sample_of(shard: Shard) -> Shard:
    """Its first row, by whose frames two processes can tell that they draw alike."""
    rows, skipped = shard.pieces[0]
    return Shard(0, [Piece(take(rows, slice(skipped + 1)), skipped)])
