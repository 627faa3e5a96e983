"""Optional logging to TensorBoard. Its files hold clock times, so they stay out of the output."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from demograft.base.errors import DemograftError

VARIABLE = "DEMOGRAFT_TENSORBOARD"


class Board:
    def __init__(self, folder: Path) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise DemograftError(
                "--tensorboard: needs the `tensorboard` extra. Run `pip install tensorboard`."
            ) from None
        try:
            self.writer = SummaryWriter(str(folder), flush_secs=10)
        except OSError as error:
            raise DemograftError(
                f"{folder}: cannot be written ({error.strerror}). Choose another --tensorboard."
            ) from error

    def add(self, group: str, steps: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(f"{group}/{name}", value, steps)


@contextmanager
def open_board(folder: Path | str | None, out: Path, key: str) -> Iterator[Board | None]:
    """A resumed run has the same `key`, and so continues its curves; any other gets its own."""
    if not (folder := folder or os.environ.get(VARIABLE)):
        yield None
        return
    if Path(folder).resolve().is_relative_to(out.resolve()):
        raise DemograftError(f"{folder}: is within the output. Choose another --tensorboard.")
    board = Board(Path(folder).resolve() / f"{out.resolve().name}-{key[:8]}")
    with board.writer:
        yield board
