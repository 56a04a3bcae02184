"""Has the usual HTTP clients use the host's, since a hook has no sockets."""

import io
import sys
from typing import Any

from . import http
from ._errors import Recoverable


def adapt_those_imported() -> None:
    if client := sys.modules.get("urllib.request"):
        adapt_urllib(client)
    if client := sys.modules.get("requests"):
        adapt_requests(client)


def send(method: str, url: str, headers: Any, body: Any, timeout: object) -> http.Response:
    body = body.read() if hasattr(body, "read") else body or b""
    body = body.encode() if isinstance(body, str) else body
    seconds = timeout[-1] if isinstance(timeout, tuple) else timeout
    seconds = seconds if isinstance(seconds, int | float) else 5
    # The interpreter cannot undo every compression that they offer to.
    headers = {name: it for name, it in headers if name.lower() != "accept-encoding"}
    body = body if isinstance(body, bytes) else b"".join(body)
    return http.request(method, url, headers=headers, body=body, timeout=seconds)


def adapt_urllib(urllib: Any) -> None:
    def open_url(_: object, request: Any) -> Any:
        method, headers = request.get_method(), request.header_items()
        try:
            answer = send(method, request.full_url, headers, request.data, request.timeout)
        except Recoverable as error:
            raise urllib.URLError(str(error)) from error
        message = urllib.http.client.HTTPMessage()
        for name, value in answer.headers.items():
            message[name] = value
        response = urllib.addinfourl(
            io.BufferedReader(answer), message, request.full_url, answer.status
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
            raise requests.ConnectionError(str(error)) from error
        raw = sys.modules["urllib3"].HTTPResponse(
            answer,
            answer.headers,
            answer.status,
            preload_content=False,
            request_method=request.method,
        )
        return adapter.build_response(request, raw)

    requests.adapters.HTTPAdapter.send = send_prepared
