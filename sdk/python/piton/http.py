"""A small HTTP client. It reaches only what the `http` and `own_ports` grants allow.

It follows no redirect. It raises `Recoverable` if the server cannot be reached, and its errors
never hold a URL's path. `urllib.request` and `requests` work too, by way of it.
"""

import io
from collections.abc import Mapping
from json import dumps, loads
from typing import Any

from ._errors import Failed, Recoverable
from ._host import HttpResponse, fetch


class Response(io.RawIOBase):
    """A server's answer, whatever its status. Its body is read like a file, and only once."""

    def __init__(self, response: HttpResponse) -> None:
        self._response, self._unread = response, memoryview(b"")
        self.status = response.status
        self.headers = response.headers
        """With names in lower case."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        unread = self._unread or memoryview(self._response.read())
        count = min(len(buffer), len(unread))
        buffer[:count], self._unread = unread[:count], unread[count:]
        return count

    def text(self) -> str:
        """The body, as UTF-8."""
        return self.readall().decode()

    def json(self) -> Any:
        """The body, as JSON."""
        return loads(self.readall())

    def raise_for_status(self) -> "Response":
        """Raises `Recoverable` for 408, 429 and 5xx, and `Failed` for anything else but 2xx."""
        if 200 <= self.status < 300:
            return self
        may_pass = self.status in (408, 429) or self.status >= 500
        raise (Recoverable if may_pass else Failed)(f"the server answered {self.status}")


def request(
    method: str,
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes = b"",
    json: object = None,
    timeout: float = 5,
) -> Response:
    """Sends `body`, or else `json`. The timeout, in seconds, holds for each wait."""
    named = {name.lower(): value for name, value in (headers or {}).items()}
    if json is not None:
        body, named = dumps(json).encode(), {"content-type": "application/json", **named}
    return Response(fetch.send(method, url, named, body, round(timeout * 1000)))


def get(url: str, *, headers: Mapping[str, str] | None = None, timeout: float = 5) -> Response:
    """A `GET` request."""
    return request("GET", url, headers=headers, timeout=timeout)


def post(
    url: str,
    *,
    headers: Mapping[str, str] | None = None,
    body: bytes = b"",
    json: object = None,
    timeout: float = 5,
) -> Response:
    """A `POST` request."""
    return request("POST", url, headers=headers, body=body, json=json, timeout=timeout)
