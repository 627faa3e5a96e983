"""Optional logging to TensorBoard. Its files hold clock times, so they stay out of the output."""

import os
from collections.abc import Mapping
from pathlib import Path

from demograft.base.errors import DemograftError

VARIABLE = "DEMOGRAFT_TENSORBOARD"


class Board:
    """Logs under `folder`, or nowhere if there is none. A resumed run has the same `key`, and so
    continues its curves."""

    def __init__(self, folder: Path | str | None, out: Path, key: str) -> None:
        self._writer = None
        if not (folder := folder or os.environ.get(VARIABLE)):
            return
        if Path(folder).resolve().is_relative_to(out.resolve()):
            raise DemograftError(f"{folder}: is within the output. Choose another --tensorboard.")
        folder = Path(folder).resolve() / f"{out.resolve().name}-{key[:8]}"
        try:
            from torch.utils.tensorboard import SummaryWriter

            self._writer = SummaryWriter(str(folder), flush_secs=10)
        except ImportError:
            raise DemograftError(
                "--tensorboard: needs TensorBoard. Run `pip install tensorboard`."
            ) from None
        except OSError as error:
            raise DemograftError(
                f"{folder}: cannot be written ({error.strerror}). Choose another --tensorboard."
            ) from error

    def add(self, group: str, steps: int, values: Mapping[str, float]) -> None:
        if self._writer:
            for name, value in values.items():
                self._writer.add_scalar(f"{group}/{name}", value, steps)

    def close(self) -> None:
        if self._writer:
            self._writer.close()
