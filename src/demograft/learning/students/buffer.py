"""The shuffle buffer, through which a student's rows stream."""

from collections.abc import Iterator
from concurrent.futures import Executor
from itertools import count

import numpy as np

from demograft.learning.inputs import WeightedRows
from demograft.learning.students.rows import Examples, StoredRows

MOST_FRAMES, MOST_BYTES = 16_384, 400 * 2**20
LEAST_ROWS = 256  # more than any span has
# How often a row is drawn while it is in the buffer. Frames that are larger than the network's
# take longer to decode than to learn from, so they stay longer.
REUSE, REUSE_OF_SHRUNK = 3, 12
SPANS_AT_ONCE = 16


class ShuffleBuffer:
    """A ring with the newest rows of an endless stream, which passes over the spans of `rows` in a
    new order each time. It is expected to give `draws` rows in all.

    What it holds depends only on `seed` and on how far training has got, so it needs no checkpoint.
    """

    def __init__(self, rows: StoredRows, draws: float, seed: int, pool: Executor) -> None:
        self._rows, self._pool, senses = rows, pool, rows.senses
        start, stop, _ = rows.spans[0].tolist()
        like = rows.read(start, stop).arrays()
        most = MOST_BYTES // sum(each[0].nbytes for each in like)
        most = min(most, MOST_FRAMES // len(senses.cameras)) if senses.cameras else most
        total = int(rows.spans[:, 2].sum())
        self.capacity = min(total, max(LEAST_ROWS, min(most, int(draws))))
        is_shrunk = any(max(size) > 2 * senses.image_size for size in senses.cameras.values())
        self._further = draws / (REUSE_OF_SHRUNK if is_shrunk else REUSE) * (self.capacity < total)
        self._ring = [np.empty((self.capacity, *each.shape[1:]), each.dtype) for each in like]
        self._stream, self._streamed = _shuffled(rows.spans, seed), 0

    def advance(self, progress: float) -> None:
        """Read on to where the stream is when this share of the training is done."""
        goal, wanted = self.capacity + int(progress * self._further), []
        while self._streamed < goal:
            start, stop, size = next(self._stream).tolist()
            if self._streamed + size > goal - self.capacity:  # which a resumed run is far beyond
                wanted.append((self._streamed, start, stop))
            self._streamed += size
        for first in range(0, len(wanted), SPANS_AT_ONCE):
            places, starts, stops = zip(*wanted[first : first + SPANS_AT_ONCE])
            for place, examples in zip(places, self._pool.map(self._rows.read, starts, stops)):
                slots = (place + np.arange(len(examples.weight))) % self.capacity
                for ring, values in zip(self._ring, examples.arrays()):
                    ring[slots] = values
        if wanted:
            self._chooser = WeightedRows(Examples.of(self._ring).weight)

    def draw(self, rng: np.random.Generator, size: int) -> list[np.ndarray]:
        """Return the arrays of `Examples` that are drawn by their weights."""
        slots = self._chooser.draw(rng, size)
        return [each[slots] for each in self._ring]


def _shuffled(spans: np.ndarray, seed: int) -> Iterator[np.ndarray]:
    for number in count():
        yield from np.random.default_rng([seed, number]).permutation(spans)
