"""HTTP to one service: its address, its key, retries, and its problem responses as errors."""

import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Any

import httpx
from pydantic import BaseModel, ValidationError

from hkd.errors import (
    Conflict,
    Forbidden,
    HkdError,
    InvalidInput,
    NotFound,
    TooLarge,
    TooMany,
    Unauthorized,
)
from hkd.settings import ClientSettings

DEFAULT_URL = "http://127.0.0.1:8000"

_ERRORS = {
    kind.status: kind
    for kind in (Unauthorized, Forbidden, NotFound, Conflict, TooLarge, InvalidInput, TooMany)
}


class Unreachable(HkdError):
    """The service did not answer, or said that it cannot for now."""

    status = 503


class Connection:
    def __init__(self, url: str | None, key: str | None, timeout: float, patience: float) -> None:
        settings = ClientSettings()
        address = _address(url or settings.url or DEFAULT_URL)
        local = _is_loopback(address.host)
        self.url = str(address).rstrip("/")
        self._patience = patience
        self._answered = False
        self._http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {_key(key, settings, self.url, local)}"},
            timeout=timeout,
            # A transport of its own turns HTTP_PROXY off, which would carry the key elsewhere.
            transport=httpx.HTTPTransport(verify=_trust(address)) if local else None,
        )

    def close(self) -> None:
        self._http.close()

    @contextmanager
    def stream(self, method: str, path: str, **options: Any) -> Iterator[httpx.Response]:
        """A successful response, with its body unread."""
        try:
            with self._http.stream(method, path, **options) as response:
                if not response.is_success:
                    response.read()
                    raise self._problem(response)
                self._answered = True
                yield response
        except httpx.TransportError as error:
            cause = str(error).rstrip(".") or type(error).__name__
            way_out = (
                "If a private authority signed its certificate, name that one's in SSL_CERT_FILE."
                if "CERTIFICATE_VERIFY_FAILED" in cause
                else "Check HKD_URL, and that `hkd serve` is running there."
            )
            raise Unreachable(
                "unreachable", f"No answer from {self.url} ({cause}). {way_out}"
            ) from None

    def send[Answer: BaseModel](
        self, kind: type[Answer], method: str, path: str, **options: Any
    ) -> Answer:
        with self.stream(method, path, **options) as response:
            body = response.read()
        try:
            return kind.model_validate_json(body)
        except ValidationError as error:
            raise HkdError(
                "unexpected_answer",
                f"{self.url} did not answer {method} {path} as this version of hkd does. "
                "Check HKD_URL, and that client and service are of the same version.",
            ) from error

    def send_patiently[Answer: BaseModel](
        self, kind: type[Answer], method: str, path: str, **options: Any
    ) -> Answer:
        """For requests that are safe to repeat."""
        outage = self.outage()
        while True:
            try:
                return self.send(kind, method, path, **options)
            except Unreachable as error:
                outage.wait(error)

    def outage(self) -> "Outage":
        # An address that has never answered is more likely wrong than restarting.
        return Outage(self._patience if self._answered else min(self._patience, 0.5))

    def _problem(self, response: httpx.Response) -> HkdError:
        status = response.status_code
        try:
            problem = _Problem.model_validate_json(response.content)
        except ValidationError:
            problem = _Problem(
                code=f"http_{status}",
                detail=f"{self.url} answered {status} {response.reason_phrase}, and not as an "
                "hkd service does. Check HKD_URL and any proxy in between.",
            )
        kind = Unreachable if status in (502, 503, 504) else _ERRORS.get(status, HkdError)
        error = kind(problem.code, problem.detail)
        error.status = status
        return error


class Outage:
    """Paces the retries after a failure, and gives up `patience` seconds after the first."""

    def __init__(self, patience: float) -> None:
        self._patience = patience
        self._deadline: float | None = None
        self._pause = 0.1

    def wait(self, error: Unreachable) -> None:
        self._deadline = self._deadline or time.monotonic() + self._patience
        if time.monotonic() >= self._deadline:
            raise error
        time.sleep(self._pause)
        self._pause = min(2 * self._pause, 3)


class _Problem(BaseModel):
    code: str
    detail: str


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url.strip())
    except httpx.InvalidURL:
        address = httpx.URL()
    if address.scheme not in ("http", "https") or not address.host or address.userinfo:
        # Not quoted back: it may hold a password.
        raise InvalidInput(
            "invalid_url",
            f"HKD_URL: give an http or https address with no user name, such as {DEFAULT_URL}.",
        )
    return address


def _trust(address: httpx.URL) -> ssl.SSLContext | bool:
    """Plain HTTP gets a context that trusts nobody, since loading the certificates is slow."""
    return address.scheme == "https" or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _key(key: str | None, settings: ClientSettings, url: str, local: bool) -> str:
    if not key and settings.api_key:
        key = settings.api_key.get_secret_value()
    # The key file is this machine's own service's: no other machine may see it.
    if not key and local and settings.key_file.is_file():
        key = settings.key_file.read_text(encoding="utf-8")
    key = (key or "").strip()
    if not key:
        where = f"There is no key in {settings.key_file}" if local else "It is on another machine"
        raise Unauthorized("missing_key", f"Set HKD_API_KEY to the key of {url}. {where}.")
    if not (key.isascii() and key.isprintable()):
        raise InvalidInput(
            "invalid_key", "HKD_API_KEY holds a character that no key has. Copy it again."
        )
    return key
