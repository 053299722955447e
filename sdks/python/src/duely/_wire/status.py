"""How a call fails, on a line or on a channel of `grpcio`."""

from collections.abc import Mapping
from dataclasses import dataclass
from urllib.parse import unquote

from grpc import RpcError, StatusCode

_BY_NUMBER = {str(code.value[0]): code for code in StatusCode}
_BY_HTTP_STATUS = {
    "400": StatusCode.INTERNAL,
    "401": StatusCode.UNAUTHENTICATED,
    "403": StatusCode.PERMISSION_DENIED,
    "404": StatusCode.UNIMPLEMENTED,
    **dict.fromkeys(("429", "502", "503", "504"), StatusCode.UNAVAILABLE),
}
# How `grpcio` begins the details of a call that it could not send. Any other counts as sent.
_NOT_SENT = ("failed to connect to all addresses", "DNS resolution failed", "errors resolving")


@dataclass(eq=False)
class CallError(Exception):
    details: str
    code: StatusCode = StatusCode.UNAVAILABLE
    is_sent: bool = True
    """Whether the server may have had the request."""
    is_answer: bool = False
    """Whether the server gave this status, and not a broken connection or a proxy's error page."""


def from_grpcio(error: RpcError) -> CallError:
    code, details = error.code(), error.details() or ""
    is_sent = code != StatusCode.UNAVAILABLE or not details.startswith(_NOT_SENT)
    # A status that `grpcio` has made up comes with no headers, or with those of the error page.
    is_answer = bool(error.trailing_metadata()) and "http2 header with status" not in details
    return CallError(details, code, is_sent, is_answer)


def from_headers(headers: Mapping[str, str]) -> CallError | None:
    """What the headers that end a call say. With none, it has succeeded."""
    number, http = headers.get("grpc-status"), headers.get(":status", "200")
    if number is not None:
        code = _BY_NUMBER.get(number, StatusCode.UNKNOWN)
        if code == StatusCode.OK:
            return None
        return CallError(unquote(headers.get("grpc-message", "")), code, is_answer=True)
    if http != "200":
        code = _BY_HTTP_STATUS.get(http, StatusCode.UNKNOWN)
        return CallError(f"the answer is not gRPC, and has the HTTP status {http}", code)
    return CallError("the answer has no gRPC status", StatusCode.UNKNOWN)
