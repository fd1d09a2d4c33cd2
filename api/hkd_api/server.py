"""Runs the application on uvicorn."""

import errno
import gc
import ipaddress
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress

import h11
import structlog
import uvicorn
from uvicorn.protocols.http.h11_impl import H11Protocol

from hkd.errors import HkdError
from hkd_api.app import create_app
from hkd_api.dashboard.sign_in import MINUTES
from hkd_api.problems import problem
from hkd_api.request_log import RequestLog
from hkd_store.logs import configure_logs
from hkd_store.settings import load_settings
from hkd_store.setup import api_key, migrate
from hkd_store.store import Store

# A model's class names travel in the query, and ImageNet-21k has 21,843.
HEADER_BYTES = 2**20

log = structlog.get_logger()


class _Protocol(H11Protocol):
    """h11, because httptools takes no URL above 64 kB. uvicorn's own refusal is plain text."""

    def send_400_response(self, msg: str) -> None:
        refusal = problem(
            400,
            "invalid_http",
            "The request is not valid HTTP. Percent-encode spaces and accents in the URL "
            f"(curl: --url-query name=VALUE), and keep it under {HEADER_BYTES:,} bytes.",
            {"Connection": "close"},
        )
        head = h11.Response(status_code=400, headers=refusal.raw_headers, reason=b"Bad Request")
        # The answer to this request may have begun already.
        with suppress(h11.LocalProtocolError):
            for part in (head, h11.Data(data=bytes(refusal.body)), h11.EndOfMessage()):
                self.transport.write(self.conn.send(part))
        self.transport.close()


class Server(uvicorn.Server):
    def __init__(self, store: Store, key: str, *, access_log: bool) -> None:
        self._app = create_app(store, key)
        self.on_shutdown: Callable[[], None] | None = None
        config = uvicorn.Config(
            RequestLog(self._app, quiet=not access_log),
            http=_Protocol,
            h11_max_incomplete_event_size=HEADER_BYTES,
            ws="none",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=5,
        )
        super().__init__(config)

    def invite(self, url: str) -> None:
        """On standard output, since the link is a credential and the log may be kept."""
        link = self._app.state.invitation.link(url)
        print(f"The dashboard, signed in (once, within {MINUTES} minutes): {link}", flush=True)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self.on_shutdown:
            self.on_shutdown()
        # Event streams would otherwise hold the shutdown up until their jobs end.
        self._app.state.streams.close()
        await super().shutdown(sockets)


def listen(host: str, port: int) -> socket.socket:
    """Connections wait on the socket from now, so a client need not wait for the server."""
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            message = f"Port {port} is in use. Stop what uses it, or choose another with --port."
        else:
            message = f"Cannot listen on {host}:{port}: {error.strerror}. Check --host and --port."
        raise HkdError("cannot_listen", message) from None
    # asyncio sets this only on sockets that it made. Without it, each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_of(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def serve(
    host: str, port: int, beside: AbstractContextManager[Callable[[], None]] | None = None
) -> None:
    """Serve until SIGINT or SIGTERM. `beside` is entered once the database is ready.

    What it yields is called at the signal, so that it stops while the last requests end.
    """
    settings = load_settings()
    configure_logs(settings, sys.stderr)
    with listen(host, port) as listener:
        migrate(settings)
        server = Server(Store(settings), api_key(settings), access_log=True)
        # uvicorn raises the signal again when it has stopped, which would skip `beside`'s exit.
        for stop in (signal.SIGINT, signal.SIGTERM):
            signal.signal(stop, server.handle_exit)
        key = "HKD_API_KEY" if settings.api_key else settings.key_file
        with beside or nullcontext() as server.on_shutdown:
            log.info(f"Serving on {url_of(listener)}, with docs at /docs. The key is in {key}")
            is_local = ipaddress.ip_address(listener.getsockname()[0]).is_loopback
            # An operator who has set the key, and is at no terminal, runs a deployment.
            if is_local and (sys.stdout.isatty() or not settings.api_key):
                server.invite(url_of(listener))
            # A full collection would search all that was imported, and stall every request.
            gc.freeze()
            server.run([listener])


@contextmanager
def serving(store: Store, key: str) -> Iterator[str]:
    """Serve from a thread, on a free loopback port. Yields the URL."""
    server = Server(store, key, access_log=False)
    with listen("127.0.0.1", 0) as listener:
        url = url_of(listener)
        thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
        thread.start()
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()
