"""A load generator on bare sockets. An HTTP library would take more CPU than the server does."""

import re
import selectors
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Event, Thread

from service_setup import Service

_LENGTH = re.compile(rb"content-length: (\d+)")
_SENT = re.compile(rb'"sent": ?([\d.]+)[,}]')


def latencies(
    service: Service, path: Callable[[], str], clients: int, seconds: float
) -> list[float]:
    """Of requests for `path()`, from clients that each ask again as soon as they are answered."""
    found: list[float] = []
    buffer = bytearray(2**20)
    asked: dict[socket.socket, float] = {}
    missing: dict[socket.socket, int] = {}

    def ask(connection: socket.socket) -> None:
        asked[connection] = time.perf_counter()
        connection.sendall(_request(service, path()))

    with _connected(service, clients) as selector:
        for key in selector.get_map().values():
            ask(key.data)
        end = time.perf_counter() + seconds
        while asked:
            for key, _ in selector.select():
                connection = key.data
                size = connection.recv_into(buffer)
                assert size, "the server hung up"
                if connection not in missing:
                    head = buffer[: buffer.index(b"\r\n\r\n", 0, size) + 4]
                    assert head.startswith(b"HTTP/1.1 200"), head
                    missing[connection] = len(head) + int(_LENGTH.findall(head)[0])
                missing[connection] -= size
                if not missing[connection]:
                    del missing[connection]
                    found.append(time.perf_counter() - asked.pop(connection))
                    if time.perf_counter() < end:
                        ask(connection)
    return found


@contextmanager
def following(service: Service, jobs: list[str]) -> Iterator[list[float]]:
    """A stream on each of `jobs`. Yields the delays of the metrics that have a value `sent`."""
    delays: list[float] = []
    done = Event()

    def read() -> None:
        while not done.is_set():
            for key, _ in selector.select(0.1):
                text = key.data.recv(2**16)
                delays.extend(time.time() - float(sent) for sent in _SENT.findall(text))

    with _connected(service, len(jobs)) as selector:
        for key, job in zip(selector.get_map().values(), jobs, strict=True):
            key.data.sendall(_request(service, f"/jobs/{job}/events"))
        for key in selector.get_map().values():
            assert key.data.recv(2**16).startswith(b"HTTP/1.1 200")
        reader = Thread(target=read)
        reader.start()
        try:
            yield delays
        finally:
            done.set()
            reader.join()


@contextmanager
def _connected(service: Service, count: int) -> Iterator[selectors.BaseSelector]:
    with ExitStack() as stack:
        selector = stack.enter_context(selectors.DefaultSelector())
        for _ in range(count):
            connection = stack.enter_context(socket.create_connection(("127.0.0.1", service.port)))
            selector.register(connection, selectors.EVENT_READ, connection)
        yield selector


def _request(service: Service, path: str) -> bytes:
    head = f"GET {path} HTTP/1.1\r\nHost: hkd\r\nAuthorization: Bearer {service.key}\r\n\r\n"
    return head.encode()
