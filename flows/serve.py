"""Serve this project's flows to the Prefect UI: `python -m flows.serve [--port 4200]`."""

import argparse
import asyncio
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
from prefect import Flow, get_client
from prefect.deployments.runner import EntrypointType, RunnerDeployment
from prefect.exceptions import ObjectNotFound, TerminationSignal
from prefect.runner import Runner
from prefect.settings import (
    PREFECT_API_URL,
    PREFECT_UI_URL,
    get_current_settings,
    temporary_settings,
)

from flows import ROOT
from flows.reports import HOST, serving
from flows.revisions import Overrides, reproduce, run, sweep

START_SECONDS = 180
# What registering sets. All else in a deployment, such as its schedules, is the user's to edit.
OURS = {"name", "flow_name", "entrypoint", "paused", "parameters"}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m flows.serve", description=__doc__)
    parser.add_argument("--port", type=int, default=4200, help="of the local server")
    parser.add_argument(
        "--name", default=ROOT.name, help="of the deployments; default: the folder's"
    )
    arguments = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        stack.enter_context(serving())
        if not get_current_settings().api.url:
            stack.enter_context(local_server(arguments.port))
        settings = get_current_settings()
        with get_client(sync_client=True) as client:
            if client.api_healthcheck():
                fail(f"PREFECT_API_URL: no server answers at {settings.api.url}. Start one.")
        deployments = [deployment(each, arguments.name) for each in (run, sweep, reproduce)]
        runner = Runner(pause_on_shutdown=False, limit=1)  # since one run uses every core
        for each in deployments:
            runner.add_deployment(each)
        print(f"The Prefect UI is at {settings.ui_url}", flush=True)
        print(f"To show other flows there: export PREFECT_API_URL={settings.api.url}", flush=True)
        with suppress(TerminationSignal):
            asyncio.run(runner.start())


def deployment(flow: Flow[Any, Any], name: str) -> RunnerDeployment:
    """Registering changes only the fields that are set. A schedule that was sent again would get a
    new id, and the runs that it has queued would be queued once more."""
    new = RunnerDeployment.from_flow(flow, name, entrypoint_type=EntrypointType.MODULE_PATH)
    with get_client(sync_client=True) as client, suppress(ObjectNotFound):
        old = client.read_deployment_by_name(f"{flow.name}/{name}")
        if old.work_pool_name:
            fail(
                f"--name {name}: the deployment {flow.name}/{name} belongs to the work pool "
                f"{old.work_pool_name}. Choose another name."
            )
        new.paused, new.parameters = old.paused, old.parameters
        if saved := old.parameters.get("overrides"):  # The form's fields follow the study.
            new.parameters["overrides"] = Overrides(**saved).model_dump(exclude_defaults=True)
        new.model_fields_set.intersection_update(OURS)
    return new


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
        f"--host={HOST}",
        f"--port={port}",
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
