"""The masters' addresses and the credentials, for clients and workers alike."""

import contextlib
import os
import re
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

import grpc

from duely._errors import SettingsError
from duely._wire.http2 import MAX_MESSAGE_BYTES
from duely._wire.line import Line, Route
from duely._wire.status import CallError

_DEFAULT_PORT = 7420
_CERTIFICATE = re.compile(r"-----BEGIN CERTIFICATE-----.*?-----END CERTIFICATE-----", re.DOTALL)
_CHANNEL_OPTIONS = {
    "grpc.max_receive_message_length": MAX_MESSAGE_BYTES,
    # Without this, gRPC would give a new channel the connection of one that has gone silent.
    "grpc.use_local_subchannel_pool": 1,
    "grpc.enable_http_proxy": 0,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    # Despite its name, this is how long connecting may take.
    "grpc.min_reconnect_backoff_ms": 4000,
}


def variable(name: str) -> str | None:
    """The variable `DUELY_<name>`, unless it is empty."""
    return os.environ.get(f"DUELY_{name}") or None


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    tls: bool

    @property
    def target(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Endpoint:
    """An argument that is `None` comes from its variable."""

    def __init__(
        self,
        server: str | Sequence[str] | None,
        token: str | None,
        namespace: str | None,
        tls_ca: str | os.PathLike[str] | None,
        tls_name: str | None,
        user: str | None = None,
    ) -> None:
        self.namespace = namespace or variable("NAMESPACE") or "default"
        self._tls_name = tls_name or variable("TLS_NAME")
        self._ca = _read_ca(tls_ca or variable("TLS_CA"))

        server = variable("SERVER") or "127.0.0.1" if server is None else server
        servers = server.split(",") if isinstance(server, str) else server
        self.addresses = [self._address(text.strip()) for text in servers if text.strip()]
        if not self.addresses:
            raise SettingsError("server: no address was given")

        self._token_file = variable("TOKEN_FILE") if token is None else None
        if self._token_file:
            token = _read_token(self._token_file)
        self._token = (variable("TOKEN") or "" if token is None else token).strip()
        if not (self._token.isascii() and self._token.isprintable()):
            raise SettingsError("token: it holds a character that is not printable ASCII")
        if user and not (user.isascii() and user.isprintable()):
            raise SettingsError("user: it holds a character that is not printable ASCII")
        self._user = user

    @property
    def metadata(self) -> tuple[tuple[str, str], ...]:
        """The headers of the next call."""
        if self._token_file:
            # While the file is missing or half written, the last token stands.
            with contextlib.suppress(SettingsError):
                self._token = _read_token(self._token_file)
        token = (("authorization", f"Bearer {self._token}"),) if self._token else ()
        return (*token, ("x-duely-user", self._user)) if self._user else token

    def __str__(self) -> str:
        return ", ".join(address.target for address in self.addresses)

    def open_line(self, address: Address, timeout: float) -> Line:
        """Raises `CallError` if it cannot."""
        name = self._tls_name if address.tls else None
        try:
            tls = self._tls if address.tls else None
        except (ssl.SSLError, ValueError) as error:
            raise CallError(f"tls_ca: cannot read a certificate: {error}", is_sent=False) from None
        route = Route(address.host, address.port, name or address.target, tls, name or address.host)
        return Line.open(route, timeout)

    def connect(self, address: Address, *, silence: float) -> grpc.Channel:
        """A connection of its own. Calls fail when pings go unanswered for `silence` seconds."""
        options: dict[str, int | str] = dict(_CHANNEL_OPTIONS)
        options["grpc.keepalive_time_ms"] = 2000
        options["grpc.keepalive_timeout_ms"] = int(silence * 1000)
        options["grpc.http2.ping_timeout_ms"] = int(silence * 1000)
        options["grpc.http2.max_pings_without_data"] = 0
        # The scheme keeps a host that is named `unix` or `xds` a host.
        target = f"dns:///{address.target}"
        if not address.tls:
            return grpc.insecure_channel(target, list(options.items()))
        if self._tls_name:
            options["grpc.ssl_target_name_override"] = self._tls_name
        roots = self._ca or _read_ca(ssl.get_default_verify_paths().cafile)
        credentials = grpc.ssl_channel_credentials(roots)
        return grpc.secure_channel(target, credentials, list(options.items()))

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.set_alpn_protocols(["h2"])
        # `tls_ca` may be an intermediate authority.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if self._ca is None:
            context.load_default_certs()
        else:
            # `ssl` takes only ASCII, which a comment or a byte order mark is not.
            certificates = _CERTIFICATE.findall(self._ca.decode("ascii", "ignore"))
            context.load_verify_locations(cadata="\n".join(certificates))
        return context

    def _address(self, text: str) -> Address:
        def bad(cause: str) -> SettingsError:
            return SettingsError(f"server: the address {text!r}: {cause}")

        scheme, _, rest = text.rpartition("://")
        if scheme not in ("", "http", "https"):
            raise bad("the scheme must be http or https")
        if scheme == "http" and self._ca:
            raise bad("a CA certificate was given, so use https")
        rest = rest.rstrip("/")
        try:
            url = urlsplit(f"//{rest}")
            host, port = url.hostname, url.port
        except ValueError:
            raise bad("expected HOST:PORT") from None
        if not host or url.netloc != rest or any(c in rest for c in "@ \t"):
            raise bad("expected HOST:PORT")
        port = _DEFAULT_PORT if port is None else port
        return Address(host, port, tls=scheme == "https" or self._ca is not None)


def _read_token(file: str) -> str:
    try:
        token = Path(file).read_text("utf-8-sig", "replace").strip()
    except OSError as error:
        raise SettingsError(f"DUELY_TOKEN_FILE: cannot read {file}: {error.strerror}") from None
    if not (token and token.isascii() and token.isprintable()):
        raise SettingsError(f"DUELY_TOKEN_FILE: {file} must hold one line of ASCII")
    return token


def _read_ca(file: str | os.PathLike[str] | None) -> bytes | None:
    if file is None:
        return None
    try:
        pem = Path(file).read_bytes()
    except OSError as error:
        raise SettingsError(f"tls_ca: cannot read {file}: {error.strerror}") from None
    if b"-----BEGIN CERTIFICATE-----" not in pem:
        raise SettingsError(f"tls_ca: {file} holds no PEM certificate")
    return pem
