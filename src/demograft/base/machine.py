"""Settings that cannot change a result. They come from flags or `DEMOGRAFT_*` variables."""

import os

from demograft.base.errors import DemograftError


def core_count() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def worker_count(workers: int | None = None) -> int:
    """The cores to simulate on: the argument, else `DEMOGRAFT_WORKERS`, else every core."""
    name = "DEMOGRAFT_WORKERS" if workers is None else "workers"
    value = (os.environ.get(name) or core_count()) if workers is None else workers
    if not str(value).isdecimal() or not 1 <= int(value) <= 1024:
        raise DemograftError(f"{name}: should be a whole number from 1 to 1024; got {value!r}.")
    return int(value)
