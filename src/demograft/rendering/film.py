"""Pictures of a few episodes of any table, for people to look at."""

from collections.abc import Iterator, Sequence

import numpy as np

from demograft.base.errors import DemograftError
from demograft.base.images import Shape
from demograft.rendering.cameras import Cameras, open_cameras
from demograft.rendering.episodes import Replayer, stored_episodes
from demograft.rendering.framing import overview, own_camera
from demograft.rendering.habits import habits, step_seconds
from demograft.rendering.view import View
from demograft.simulation.task import Task
from demograft.trajectories.frames import open_frames
from demograft.trajectories.reader import Table
from demograft.trajectories.schema import Rows, take

CAPTIONED = ("reward", "variant_set", "source_episode_id", "source_step")


class Film:
    """The episodes `ids`, through `cameras`. Those that the table holds frames of are read, and the
    others drawn at `shape`. By default there is one, which gives a good view of the task."""

    def __init__(
        self,
        task: Task,
        table: Table,
        ids: Sequence[int] | np.ndarray,
        shape: Shape,
        cameras: Sequence[str] = (),
    ) -> None:
        self._task, self._table, self._shape = task, table, shape
        self._frames, self._cameras = open_frames(table.path), dict[str, Cameras]()
        wanted, found = set(map(int, ids)), {}
        for episode in stored_episodes(task, table, CAPTIONED):
            if (number := int(episode["episode_id"][0])) in wanted:
                found[number] = episode
            if len(found) == len(wanted):
                break
        self.episodes: list[Rows] = [found[int(each)] for each in ids]
        self.misses: list[str | None] = [None] * len(ids)  # how each replay differs, if it does
        held = list(self._frames.cameras) if self._frames else []
        if cameras:
            self.cameras = list(cameras)
            self._open([each for each in cameras if each not in held])
            return
        try:
            task.require_installed()
            stock = habits(task).is_stock
            self.cameras = [overview(task, self._completed(False)) if stock else own_camera(task)]
            self._open(self.cameras)
        except DemograftError:
            if not held:
                raise
            self.cameras, self.misses = held[:1], [None] * len(ids)

    @property
    def step_seconds(self) -> float:
        return step_seconds(self._task, self._table.metadata.origin.get("fps"))

    def frames(self, place: int, camera: str, steps: Sequence[int]) -> Iterator[np.ndarray]:
        """Of the episode at `place`, at these ascending steps."""
        episode = self.episodes[place]
        if drawing := self._cameras.get(camera):
            for step in steps:
                row = take(episode, np.array([step])) | {"simulation": np.array([place])}
                yield drawing.draw(row)[drawing.names[0]][0]
            return
        assert self._frames is not None
        own, first, wanted = self._frames.cameras[camera], int(episode["row"][0]), set(steps)
        scale = min(np.divide(self._shape, own))
        height, width = (max(1, round(each * scale)) for each in own)
        stream = self._frames.stream(camera, first, first + steps[-1] + 1, (height, width))
        yield from (frame for step, frame in enumerate(stream) if step in wanted)

    def _open(self, cameras: list[str]) -> None:
        for each in cameras:
            view = View.parse({"cameras": [each], "quality": "fast"})
            self._cameras[each] = open_cameras(self._task, view, self._shape)
        if cameras:
            self._completed(any(each.by_route for each in self._cameras.values()))

    def _completed(self, by_route: bool) -> list[Rows]:
        replayer = Replayer(self._task, self._table.metadata, str(self._table.path), by_route)
        for place, episode in enumerate(self.episodes):
            self.episodes[place], miss = replayer.attempt(episode)
            self.misses[place] = self.misses[place] or miss
        return self.episodes
