"""The runs' reports, served on loopback, since no browser follows a link from Prefect's page to a
file. `flows.serve` does this too; beside another Prefect server, run `python -m flows.reports`."""

import hashlib
import os
import re
import sys
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Event, Thread

from flows import ROOT

HOST = "127.0.0.1"
KEPT = ROOT / ".dvc/tmp/reports"  # A run's worktree is removed, and a later run replaces a report.
VARIABLE = "DEMOGRAFT_REPORT_PORT"


def port() -> int:
    """Each project has its own, which never changes, so that earlier runs' links stay good."""
    given = os.environ.get(VARIABLE) or str(20_000 + zlib.crc32(os.fsencode(ROOT)) % 10_000)
    if not (given.isdecimal() and 0 < int(given) < 2**16):
        print(f"error: {VARIABLE}: should be a port from 1 to 65535.", file=sys.stderr)
        raise SystemExit(2)
    return int(given)


def keep(report: Path) -> tuple[str, Path]:
    """Copy a report, and return the copy's address and path. Its name is its hash, which another
    user or site cannot guess."""
    content = report.read_bytes()
    copy = KEPT / f"{hashlib.sha256(content).hexdigest()[:32]}.html"
    KEPT.mkdir(parents=True, exist_ok=True)
    copy.write_bytes(content)
    return f"http://{HOST}:{port()}/{copy.name}", copy


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        named = re.fullmatch(r"/([0-9a-f]{32}\.html)", self.path)
        if not (named and (path := KEPT / named[1]).is_file()):
            return self.send_error(HTTPStatus.NOT_FOUND, "No run of this project kept that report")
        self.send_response(HTTPStatus.OK)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(path.read_bytes())
        return None

    def log_message(self, *_: object) -> None:
        """Requests are no news among the runs' logs."""


@contextmanager
def serving() -> Iterator[bool]:
    """Gives False if the port is taken, as it is while this project is served already."""
    try:
        server = ThreadingHTTPServer((HOST, port()), Handler)
    except OSError as error:
        print(
            f"Reports are not served from here: port {port()}: {error.strerror}. Unless this "
            f"project is served already, set {VARIABLE} to another port.",
            file=sys.stderr,
        )
        yield False
        return
    Thread(target=server.serve_forever, daemon=True).start()
    try:
        yield True
    finally:
        server.shutdown()
        server.server_close()


if __name__ == "__main__":
    with suppress(KeyboardInterrupt), serving() as serves:
        if not serves:
            sys.exit(2)
        print(f"The runs' links to their reports now open, on port {port()}.", flush=True)
        Event().wait()
