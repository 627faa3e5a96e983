"""How the latest episodes of a run went, by where they began."""

import numpy as np

from demograft.learning.checkpoints import Stateful

KEPT = 256


class Outcomes(Stateful):
    """The latest episodes of one kind. A start is described by `width` numbers."""

    checkpointed = ("_starts", "_succeeded", "_count")

    def __init__(self, width: int) -> None:
        self._starts, self._succeeded = np.zeros((KEPT, width)), np.zeros(KEPT, bool)
        self._count = np.zeros((), np.int64)

    def add(self, start: np.ndarray, succeeded: bool) -> None:
        self._starts[self._count % KEPT], self._succeeded[self._count % KEPT] = start, succeeded
        self._count += 1

    def __len__(self) -> int:
        return min(KEPT, int(self._count))

    @property
    def starts(self) -> np.ndarray:
        return self._starts[: len(self)]

    @property
    def succeeded(self) -> np.ndarray:
        return self._succeeded[: len(self)]
