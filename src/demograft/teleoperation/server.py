"""The page and its socket, on loopback, for whoever has the token."""

import json
import secrets
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from importlib.resources import files
from logging import CRITICAL, getLogger
from queue import SimpleQueue
from typing import Any
from urllib.parse import parse_qs, urlsplit

from pydantic import ValidationError
from websockets import ConnectionClosed, Request, Response
from websockets.sync.server import ServerConnection, serve

from demograft.base.errors import DemograftError
from demograft.base.progress import log
from demograft.teleoperation.messages import MESSAGES
from demograft.teleoperation.session import FRAME_SECONDS, Session

HOST, SOCKET = "127.0.0.1", "/socket"
BUSY = 4001  # the code with which a second tab is sent away
PING_SECONDS = 5  # A lost connection makes room for a new one after about two of these.
MOST_UNSEEN = 2  # pictures on their way, beyond which time waits for the page
MOST_BYTES = 2**16  # of a message
POLICY = (
    "default-src 'none'; script-src 'nonce-{}'; style-src 'unsafe-inline'; connect-src 'self'; "
    "img-src data:; frame-ancestors 'none'"
)


class Server:
    """Threads accept the connections, and `run` serves one at a time on the caller's own."""

    def __init__(self) -> None:
        self._token, self._driver = secrets.token_urlsafe(24), threading.Lock()
        self._waiting: SimpleQueue[tuple[ServerConnection, threading.Event]] = SimpleQueue()
        self._closing = threading.Event()

    @contextmanager
    def listening(self, port: int) -> Iterator[str]:
        """Yield the page's address."""
        (quiet := getLogger("demograft.teleop")).setLevel(CRITICAL)
        pings: dict[str, Any] = dict.fromkeys(("ping_interval", "ping_timeout"), PING_SECONDS)
        try:
            server = serve(
                self._accept, HOST, port, process_request=self._answer, compression=None,
                max_size=MOST_BYTES, close_timeout=1, open_timeout=2, logger=quiet, **pings,
            )  # fmt: skip
        except OSError as error:
            raise DemograftError(
                f"port: {port} is in use or not allowed ({error.strerror}). Choose another --port."
            ) from error
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.socket.getsockname()[1]}/?token={self._token}"
        finally:
            self._closing.set()
            server.shutdown()

    def _answer(self, connection: ServerConnection, request: Request) -> Response | None:
        """None lets the socket open."""
        address = urlsplit(request.path)
        token = parse_qs(address.query).get("token", [""])[0]
        if not secrets.compare_digest(token.encode(), self._token.encode()):
            return connection.respond(
                HTTPStatus.FORBIDDEN, "Open the whole address, with its token.\n"
            )
        if address.path == SOCKET:
            # A forwarded port has another number, so the page is whichever one has this host.
            hosts, origins = (request.headers.get_all(each) for each in ("Host", "Origin"))
            if len(hosts) == 1 and origins in ([f"http://{hosts[0]}"], [f"https://{hosts[0]}"]):
                return None
            return connection.respond(HTTPStatus.FORBIDDEN, "Only the page may open its socket.\n")
        if address.path != "/":
            return connection.respond(HTTPStatus.NOT_FOUND, "There is only one page.\n")
        nonce, own = secrets.token_urlsafe(16), files(__package__)
        script = "".join(own.joinpath(k).read_text("utf-8") for k in ("controls.js", "page.js"))
        page = own.joinpath("page.html").read_text("utf-8")
        page = page.replace("<script>", f'<script type="module" nonce="{nonce}">{script}')
        response = connection.respond(HTTPStatus.OK, page)
        del response.headers["Content-Type"]
        response.headers.update({
            "Content-Type": "text/html; charset=utf-8", "Cache-Control": "no-store",
            "Content-Security-Policy": POLICY.format(nonce), "Referrer-Policy": "same-origin",
        })  # fmt: skip
        return response

    def _accept(self, connection: ServerConnection) -> None:
        if not self._driver.acquire(timeout=0.5):  # A page that reloads is given time to leave.
            connection.close(BUSY)
            return
        self._waiting.put((connection, served := threading.Event()))
        while not (served.wait(0.2) or self._closing.is_set()):
            pass
        self._driver.release()

    def run(self, session: Session, about: dict[str, Any]) -> None:
        """Until it is interrupted. The page gets `about` with the session's setup."""
        while True:
            connection, served = self._waiting.get()
            with suppress(ConnectionClosed):
                connection.send(json.dumps({"setup": session.setup() | about}))
                _serve(session, connection)
            session.pause()
            served.set()


def _serve(session: Session, connection: ServerConnection) -> None:
    """Each state is followed by its picture, if that is new."""
    unseen, state, shown, drawn = 0, None, None, 0.0
    while True:
        try:
            if unseen < MOST_UNSEEN:
                session.advance(time.monotonic())
                if state != (state := session.state()):
                    connection.send(json.dumps({"state": state}))
                if shown != (shown := session.shown):
                    drawn = time.monotonic()
                    connection.send(session.picture())
                    unseen += 1
            wait = session.seconds_to_wait(now := time.monotonic())
            wait = (
                None
                if wait is None or unseen >= MOST_UNSEEN
                else max(wait, drawn + FRAME_SECONDS - now)
            )
            with suppress(TimeoutError):
                while True:
                    message = MESSAGES.validate_json(connection.recv(wait))
                    unseen, wait = max(0, unseen - (message.type == "seen")), 0
                    session.handle(message, time.monotonic())
        except ValidationError:
            session.notice = "A message from the page was not understood. Reload it."
        except DemograftError as error:  # The take is still there, to be rewound or kept.
            session.pause()
            session.notice = str(error)
            log.warning("%s", error)
