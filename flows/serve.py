"""Serve this project's flows to the Prefect UI: `python -m flows.serve [--port 4200]`."""

import argparse
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import httpx
from prefect import Flow, get_client, serve
from prefect.client.schemas.actions import DeploymentScheduleCreate
from prefect.client.schemas.objects import ConcurrencyLimitConfig
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from flows import ROOT
from flows.revisions import reproduce, run, sweep

HOST = "127.0.0.1"
START_SECONDS = 180
# Beside its schedules and its concurrency limit, a user can edit these in a deployment.
EDITABLE = {
    "description", "tags", "paused", "parameters", "enforce_parameter_schema", "job_variables",
    "work_pool_name", "work_queue_name",
}  # fmt: skip


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m flows.serve", description=__doc__)
    parser.add_argument("--port", type=int, default=4200, help="of the local server")
    parser.add_argument(
        "--name", default=ROOT.name, help="of the deployments; default: the folder's"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if not get_current_settings().api.url:
            stack.enter_context(local_server(arguments.port))
        settings = get_current_settings()
        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                fail(f"PREFECT_API_URL: no server answers at {settings.api.url}. Start one.")
        deployments = [deployment(each, arguments.name) for each in (run, sweep, reproduce)]
        for each in deployments:
            each.apply()
        print(f"The Prefect UI is at {settings.ui_url}", flush=True)
        print(f"To show other flows there: export PREFECT_API_URL={settings.api.url}", flush=True)
        # One run at a time, since a run uses every core.
        serve(*deployments, pause_on_shutdown=False, print_starting_message=False, limit=1)


def deployment(flow: Flow[Any, Any], name: str) -> RunnerDeployment:
    """Registering replaces a deployment, so what was set in the UI is read and passed back."""
    kept: dict[str, Any] = {}
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        old = client.read_deployment_by_name(f"{flow.name}/{name}")
        fields = set(DeploymentScheduleCreate.model_fields)
        schedules = [
            DeploymentScheduleCreate(**each.model_dump(include=fields)) for each in old.schedules
        ]
        kept = old.model_dump(include=EDITABLE) | {"schedules": schedules}
        if old.global_concurrency_limit:
            options = old.concurrency_options and old.concurrency_options.model_dump()
            limit = old.global_concurrency_limit.limit
            kept["concurrency_limit"] = ConcurrencyLimitConfig(limit=limit, **options or {})
    return RunnerDeployment.from_flow(
        flow, name, entrypoint_type=EntrypointType.MODULE_PATH, **kept
    )


@contextmanager
def local_server(port: int) -> Iterator[None]:
    with socket.socket() as probe:
        if probe.connect_ex((HOST, port)) == 0:
            fail(f"--port {port}: is in use. Choose another, or set PREFECT_API_URL.")
    address = f"http://{HOST}:{port}"
    os.environ["PREFECT_API_URL"] = f"{address}/api"  # the server's UI and the runs read it too
    command = [
        sys.executable,
        "-m",
        "prefect",
        "server",
        "start",
        "--host",
        HOST,
        "--port",
        str(port),
    ]
    server = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(f"{address}/api/health"):
            if server.poll() is not None or time.monotonic() > deadline:
                fail("the Prefect server did not start. Run `prefect server start` to see why.")
            time.sleep(0.5)
        with temporary_settings({PREFECT_API_URL: f"{address}/api", PREFECT_UI_URL: address}):
            yield
    finally:
        server.terminate()
        server.wait()


def _answers(url: str) -> bool:
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


def fail(message: str) -> None:
    print(f"error: {message}", file=sys.stderr)
    raise SystemExit(2)


if __name__ == "__main__":
    main()
