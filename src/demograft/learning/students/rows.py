"""A table as a student reads it: in short spans of rows with their frames, in any order."""

from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np

from demograft.policies.senses import Senses, shrink
from demograft.trajectories.frames import Frames
from demograft.trajectories.schema import Rows
from demograft.trajectories.video import KEY_INTERVAL


class Examples(NamedTuple):
    """Each array has an entry for each row."""

    observation: np.ndarray
    labels: np.ndarray  # (rows, chunk, actions), and NaN past the end of the row's episode
    weight: np.ndarray
    frames: list[np.ndarray]  # for each camera

    def arrays(self) -> list[np.ndarray]:
        return [*self[:-1], *self.frames]

    @classmethod
    def of(cls, arrays: list[np.ndarray]) -> "Examples":
        return cls(arrays[0], arrays[1], arrays[2], arrays[3:])


class StoredRows:
    """Parquet has no quick way to one row, so `batches` are copied to `file` as plain records.

    They have `row`, `step`, `observation`, `action` and `weight`. Rows that weigh nothing are never
    read again.
    """

    def __init__(
        self, batches: Iterable[Rows], frames: Frames | None, senses: Senses, file: IO[bytes]
    ) -> None:
        self._frames, self.senses, self._path = frames, senses, file.name
        self.weight, self.longest_episode, spans = 0.0, 0, []
        for batch in batches:
            fields = [(k, np.float32, batch[k].shape[1:]) for k in ("observation", "action")]
            self._record = np.dtype([*fields, ("weight", np.float32), ("step", np.int32)])
            records = np.empty(len(batch["row"]), self._record)
            for name in self._record.names or ():
                records[name] = batch[name]
            file.write(records.tobytes())
            used = records["weight"] > 0
            spans.append(_spans(batch["row"], batch["step"], used))
            self.weight += batch["weight"].sum()
            steps = int(batch["step"][used].max(initial=0)) + 1
            self.longest_episode = max(self.longest_episode, steps)
        file.flush()
        # For each span: its first row, the row after its last, and how many of them have weight.
        self.spans = np.concatenate(spans)

    def read(self, start: int, stop: int) -> Examples:
        """Return those of these rows that have weight."""
        chunk, offset = self.senses.chunk, start * self._record.itemsize
        records = np.fromfile(self._path, self._record, stop - start + chunk - 1, offset=offset)
        used = np.flatnonzero(records["weight"][: stop - start] > 0)
        ahead = records[(used[:, None] + np.arange(chunk)).clip(max=len(records) - 1)]
        same_episode = ahead["step"] == ahead["step"][:, :1] + np.arange(chunk)
        labels = np.where(same_episode[..., None], ahead["action"], np.nan)
        frames = [self._read_frames(camera, start, stop)[used] for camera in self.senses.cameras]
        return Examples(records["observation"][used], labels, records["weight"][used], frames)

    def _read_frames(self, camera: str, start: int, stop: int) -> np.ndarray:
        assert self._frames is not None
        size = self.senses.shrunk(camera)
        return np.stack([shrink(each, size) for each in self._frames.stream(camera, start, stop)])


def _spans(row: np.ndarray, step: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Cut where the videos have key frames, but leave very short episodes together."""
    keys = np.union1d([0], np.flatnonzero(step % KEY_INTERVAL == 0))
    starts = keys[np.unique(keys // (KEY_INTERVAL // 4), return_index=True)[1]]
    sizes = np.add.reduceat(used, starts, dtype=np.int64)
    return np.column_stack([row[starts], np.append(row[starts[1:]], row[-1] + 1), sizes])[sizes > 0]
