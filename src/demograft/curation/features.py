"""A table's observations and actions on a common scale, streamed with the rows before them."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from demograft.base.errors import reading
from demograft.base.scaling import divisor
from demograft.curation.spans import Spans
from demograft.trajectories.reader import Table

COLUMNS = ("observation", "action")
MOST_SAMPLED = 20_000  # rows that scales and models are fitted on
MOST_WIDTH = 128  # a wider vector is projected down to this, which keeps its distances roughly
FARTHEST = 20.0  # standard deviations; a value beyond them would decide every fit
LAG = 8  # rows of history


class Scale:
    """Centres columns and divides them by a spread that a few wild rows do not change."""

    def __init__(self, sample: np.ndarray) -> None:
        sample = np.nan_to_num(sample, posinf=0, neginf=0).astype(np.float64)
        low, middle, high = np.quantile(sample, [0.02, 0.5, 0.98], axis=0)
        spread = divisor(np.where(high - low > 1e-6, (high - low) / 4, sample.std(axis=0)))
        self._centre, self._spread = np.float32(middle), np.float32(spread)
        self._projection = None
        if (width := sample.shape[1]) > MOST_WIDTH:
            drawn = np.random.default_rng(0).standard_normal((width, MOST_WIDTH), np.float32)
            self._projection = drawn / np.float32(np.sqrt(width))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            scaled = ((values - self._centre) / self._spread).clip(-FARTHEST, FARTHEST)
        scaled[np.isnan(scaled)] = FARTHEST
        return scaled if self._projection is None else scaled @ self._projection


class Block(NamedTuple):
    """Consecutive rows. The matrices begin with the `LAG` rows before the first of `rows`."""

    rows: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    raw_action: np.ndarray  # of `rows` alone, as it is stored

    def observation(self, back: int = 0) -> np.ndarray:
        """For each row, the observation `back` rows earlier, which may be another episode's."""
        return self.observations[LAG - back : len(self.observations) - back]

    def action(self, back: int = 0) -> np.ndarray:
        return self.actions[LAG - back : len(self.actions) - back]


class Features:
    """The scaled rows of `table`. `sampled` marks a fixed random sample of them.

    The rows are passed over several times, so they are decoded once, into the file `spool`.
    """

    def __init__(self, table: Table, spool: Path) -> None:
        self.table, self.spans, self._spool = table, Spans(table), spool
        count = min(table.rows, MOST_SAMPLED, 10**7 // table.task.observation_size)
        self.sampled = np.zeros(table.rows, bool)
        self.sampled[np.random.default_rng(0).choice(table.rows, count, replace=False)] = True
        parts = []
        with reading(table.path, "a trajectory table"), spool.open("wb") as file:
            for batch in table.batches(COLUMNS, numbered=True):
                parts.append([batch[name][self.sampled[batch["row"]]] for name in COLUMNS])
                for name in ("row", *COLUMNS):
                    np.save(file, batch[name])
        self._batches = len(parts)
        observation, action = map(np.concatenate, zip(*parts))
        self._scales = Scale(observation), Scale(action)
        self.observations, self.actions = self._scaled(observation, action)

    def _scaled(self, *matrices: np.ndarray) -> list[np.ndarray]:
        return [scale(each) for scale, each in zip(self._scales, matrices)]

    def blocks(self) -> Iterator[Block]:
        held = [
            np.zeros((LAG, each.shape[1]), np.float32) for each in (self.observations, self.actions)
        ]
        with self._spool.open("rb") as file:
            for _ in range(self._batches):
                rows, observation, action = (np.load(file) for _ in range(3))
                scaled = self._scaled(observation, action)
                held = [np.vstack([before[-LAG:], now]) for before, now in zip(held, scaled)]
                yield Block(rows, held[0], held[1], action)


def size(matrix: np.ndarray) -> np.ndarray:
    """The root mean square along the last axis."""
    return np.sqrt(np.einsum("...i,...i->...", matrix, matrix) / matrix.shape[-1])
