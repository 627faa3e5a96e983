"""Connecting to a Dask cluster that the user has started."""

import os
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from typing import Any

from demograft.base.environment import differences, environment
from demograft.base.errors import DemograftError
from demograft.base.progress import log

CONNECT_SECONDS, WORKER_SECONDS = 10, 60


def scheduler_address(scheduler: str | None) -> str | None:
    return scheduler or os.environ.get("DEMOGRAFT_SCHEDULER")


def connect(address: str, *packages: str) -> Any:
    """Return a Dask client, once the cluster has a worker. A worker that differs from this machine,
    in its CPU, in the packages that simulate or in these further ones, is named in a warning."""
    try:
        import distributed
    except ImportError:
        raise DemograftError("scheduler: needs Dask. Run `pip install distributed`.") from None
    try:
        client = distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise DemograftError(
            f"scheduler: no Dask scheduler answers at {address}. Start one, or check the address."
        ) from error
    try:
        _check_workers(client, address, packages)
    except BaseException:
        client.close()
        raise
    return client


def _check_workers(client: Any, address: str, packages: tuple[str, ...]) -> None:
    if not client.nthreads():
        log.info("Waiting for a worker to join %s.", address)
    try:
        client.wait_for_workers(1, timeout=WORKER_SECONDS)
    except TimeoutError:
        raise DemograftError(f"scheduler: {address} has no workers. Start some.") from None
    ours = environment(*packages)
    for worker, theirs in client.run(environment, *packages, on_error="return").items():
        if isinstance(theirs, ImportError):
            raise DemograftError(
                f"scheduler: the worker {worker} lacks demograft ({theirs}). Install it there."
            )
        if isinstance(theirs, dict) and (found := differences(theirs, ours)):
            listed = "; ".join(
                f"{name} is {there}, here {here}" for name, (there, here) in found.items()
            )
            log.warning("The worker %s differs, so its results' bytes may too: %s.", worker, listed)


@contextmanager
def losing(address: str) -> Iterator[None]:
    """Report the loss of a job that Dask could not give to another worker."""
    import distributed

    try:
        yield
    except (
        CancelledError,
        distributed.KilledWorker,
        distributed.comm.CommClosedError,
        distributed.client.ClosedClientError,
    ) as error:
        raise DemograftError(
            f"scheduler: the cluster at {address} lost the job ({type(error).__name__}). "
            "Run again to continue from the work that is finished."
        ) from error
