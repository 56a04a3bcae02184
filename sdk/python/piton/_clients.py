"""Has the usual HTTP clients use the host's, since a hook has no sockets."""

import io
import re
import sys
import time
from types import SimpleNamespace
from typing import Any

from . import http
from ._errors import Recoverable

# The host joins a repeated header with commas, which a cookie's date holds too.
NEXT_COOKIE = re.compile(r", *(?=[^;,=\s]+=)")


class TimedOut(Recoverable):
    """The server took longer than the caller allows."""


def adapt_those_imported() -> None:
    if module := sys.modules.get("socket"):
        # Each would use a handle from the time of the build, and trap.
        for name in ("getaddrinfo", "gethostbyname", "gethostbyname_ex"):
            setattr(module, name, refuse_lookup)
    if client := sys.modules.get("urllib.request"):
        adapt_urllib(client)
    if client := sys.modules.get("requests"):
        adapt_requests(client)


def refuse_lookup(*_: object, **__: object) -> None:
    raise PermissionError(
        "it may not open a socket or look a name up; use its SDK's HTTP client, and add to its "
        'hook block: grant { http = ["HOST:PORT"] }'
    )


def message_of(answer: http.Response) -> Any:
    message = sys.modules["http.client"].HTTPMessage()
    for name, joined in answer.headers.items():
        for value in NEXT_COOKIE.split(joined) if name == "set-cookie" else [joined]:
            message[name] = value
    return message


def send(method: str, url: str, headers: Any, body: Any, timeout: object) -> http.Response:
    body = body.read() if hasattr(body, "read") else body or b""
    body = body.encode() if isinstance(body, str) else body
    seconds = timeout[-1] if isinstance(timeout, tuple) else timeout
    seconds = seconds if isinstance(seconds, int | float) else 5
    # The interpreter cannot undo every compression that they offer to.
    headers = {name: it for name, it in headers if name.lower() != "accept-encoding"}
    body = body if isinstance(body, bytes) else b"".join(body)
    began = time.monotonic()
    try:
        return http.request(method, url, headers=headers, body=body, timeout=seconds)
    except Recoverable as error:
        if time.monotonic() - began < seconds:
            raise
        raise TimedOut(str(error)) from None


def adapt_urllib(urllib: Any) -> None:
    def open_url(_: object, request: Any) -> Any:
        method, headers = request.get_method(), request.header_items()
        try:
            answer = send(method, request.full_url, headers, request.data, request.timeout)
        except Recoverable as error:
            raise urllib.URLError(str(error)) from error
        response = urllib.addinfourl(
            io.BufferedReader(answer), message_of(answer), request.full_url, answer.status
        )
        response.msg = urllib.http.client.responses.get(answer.status, "")
        return response

    handler = urllib.HTTPHandler
    handler.http_open = handler.https_open = open_url
    handler.https_request = handler.http_request


def adapt_requests(requests: Any) -> None:
    def send_prepared(adapter: Any, request: Any, timeout: object = None, **_: object) -> Any:
        try:
            answer = send(
                request.method, request.url, request.headers.items(), request.body, timeout
            )
        except Recoverable as error:
            is_late = isinstance(error, TimedOut)
            kind = requests.ConnectTimeout if is_late else requests.ConnectionError
            raise kind(str(error)) from error
        # A session takes its cookies from this.
        original = SimpleNamespace(
            msg=message_of(answer), isclosed=lambda: answer.closed, close=answer.close
        )
        raw = sys.modules["urllib3"].HTTPResponse(
            answer,
            answer.headers,
            answer.status,
            preload_content=False,
            original_response=original,
            request_method=request.method,
        )
        return adapter.build_response(request, raw)

    requests.adapters.HTTPAdapter.send = send_prepared
