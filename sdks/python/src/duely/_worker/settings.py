"""A worker's settings, from arguments and from `DUELY_` variables."""

import os
import socket
from collections.abc import Mapping, Sequence
from typing import TypedDict

from duely import _durations
from duely._durations import Duration
from duely._endpoint import Endpoint, variable
from duely._errors import SettingsError
from duely._worker.secrets import Secrets


class Options(TypedDict, total=False):
    """The keyword arguments of `App.run` and `App.worker`."""

    server: str | Sequence[str]
    token: str
    namespace: str
    tls_ca: str | os.PathLike[str]
    tls_name: str
    queue: str
    name: str
    slots: int
    fast_slots: int
    handler_slots: str
    labels: Mapping[str, str]
    secrets: Sequence[str]
    secrets_dir: str | os.PathLike[str]
    drain_timeout: Duration
    kill_grace: Duration
    listen: str


class Settings:
    def __init__(self, options: Options) -> None:
        known = Options.__annotations__
        for name in sorted(options.keys() - known.keys()):
            raise SettingsError(f"{name}: no such option; there are {', '.join(known)}")
        self.endpoint = Endpoint(
            options.get("server"),
            options.get("token"),
            options.get("namespace"),
            options.get("tls_ca"),
            options.get("tls_name"),
        )
        self.queue = options.get("queue") or variable("QUEUE") or "default"
        self.name = options.get("name") or variable("NAME") or _default_name()
        self.slots = _count("slots", options.get("slots"), default=64, least=1)
        self.fast_slots = _count("fast_slots", options.get("fast_slots"), default=0, least=0)
        if self.fast_slots > self.slots:
            raise SettingsError(f"fast_slots: must be at most slots, which is {self.slots}")
        self.handler_slots = options.get("handler_slots", variable("HANDLER_SLOTS") or "")
        if not isinstance(self.handler_slots, str):
            raise SettingsError('handler_slots: expected text such as "encode=2,resize=8"')
        self.labels = _labels(options.get("labels"))
        self.secrets = Secrets(
            options.get("secrets", _list("SECRET")),
            options.get("secrets_dir") or variable("SECRETS_DIR"),
        )
        self.drain_timeout = _duration("drain_timeout", options.get("drain_timeout"), default=20)
        self.kill_grace = _duration("kill_grace", options.get("kill_grace"), default=3)
        self.listen = _listen(options.get("listen", variable("LISTEN")))


def _default_name() -> str:
    return f"{socket.gethostname()}-{os.getpid()}"


def _list(name: str) -> list[str]:
    return [part.strip() for part in (variable(name) or "").split(",") if part.strip()]


def _count(name: str, given: object, *, default: int, least: int) -> int:
    if given is None:
        name, text = f"DUELY_{name.upper()}", variable(name.upper()) or str(default)
        given = int(text) if text.isdecimal() else text
    if not isinstance(given, int) or not least <= given < 1 << 32:
        raise SettingsError(f"{name}: expected a whole number of at least {least}, not {given!r}")
    return given


def _duration(name: str, given: Duration | None, *, default: float) -> float:
    try:
        if given is not None:
            return _durations.seconds(name, given)
    except (TypeError, ValueError) as error:
        raise SettingsError(str(error)) from None
    text = variable(name.upper())
    try:
        return default if text is None else _durations.parse(text)
    except ValueError as error:
        raise SettingsError(f"DUELY_{name.upper()}: {error}") from None


def _labels(given: Mapping[str, str] | None) -> dict[str, str]:
    if given is not None:
        for key, value in given.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise SettingsError(f"labels: expected strings, not {key!r}: {value!r}")
        return dict(given)
    labels = {}
    for label in _list("LABEL"):
        key, equals, value = label.partition("=")
        if not key or not equals:
            raise SettingsError(f"DUELY_LABEL: expected KEY=VALUE, not {label!r}")
        labels[key] = value
    return labels


def _listen(text: str | None) -> tuple[str, int] | None:
    if not text:
        return None
    host, _, port = text.rpartition(":")
    if not host or not port.isdecimal() or int(port) > 65535:
        raise SettingsError(f"listen: expected HOST:PORT, not {text!r}")
    return host.strip("[]"), int(port)
