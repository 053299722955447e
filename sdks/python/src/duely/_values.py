"""Converting between Python values and the JSON text that Duely carries."""

import json
from collections.abc import Callable, Mapping
from decimal import Decimal
from functools import lru_cache
from typing import Any, NoReturn

from pydantic import TypeAdapter, ValidationError
from pydantic_core import from_json, to_json

from duely._errors import PermanentFailure

Decoder = Callable[[str], Any]
"""Reads JSON text as one type, or raises `ValueError` with the fields that do not fit."""

Params = Mapping[str, str | int | float | bool]

_MISTAKES_SHOWN = 10


def encode(what: str, value: object) -> str:
    """Writes `value` as JSON, or raises `ValueError` with a message that begins with `what`."""
    try:
        text = to_json(value, by_alias=True, inf_nan_mode="constants").decode()
        if "NaN" in text or "Infinity" in text:
            json.loads(text, parse_constant=_refuse_constant)
    except ValueError as error:
        raise ValueError(f"{what} cannot be written as JSON: {error}") from None
    return text


def encode_within(what: str, value: object, limit: int) -> str:
    """For a handler's values: another attempt would fail in the same way, so there is none."""
    try:
        text = encode(what, value)
    except ValueError as error:
        raise PermanentFailure(str(error)) from None
    check_size(what, text, limit)
    return text


def check_size(what: str, text: str, limit: int) -> None:
    size = len(text.encode())
    if size > limit:
        most = f"{limit >> 20} MiB" if limit >= 1 << 20 else f"{limit >> 10} KiB"
        raise PermanentFailure(f"{what} is over the limit of {most}: {size} bytes")


def params(given: Params | None, argument: str = "params") -> dict[str, str]:
    return {name: _param(f"{argument}.{name}", value) for name, value in (given or {}).items()}


def _param(name: str, value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, str):
        return value
    if isinstance(value, int | float):
        return str(value)
    raise TypeError(f"{name}: expected a string, a number or a bool, not {value!r}")


def as_json(text: str) -> str:
    """A run's input as JSON: none is `null`, and text that is not JSON is a string."""
    if not text:
        return "null"
    try:
        _SYNTAX.decode(text)
    except (ValueError, RecursionError):
        return json.dumps(text)
    return text


def decoder(kind: Any) -> Decoder:
    """Raises what Pydantic does for a type that it cannot read."""
    if kind is Any or kind is object:
        return _plain
    try:
        hash(kind)
    except TypeError:
        return _typed_decoder.__wrapped__(kind)
    return _typed_decoder(kind)


def _plain(text: str) -> Any:
    try:
        return from_json(text, cache_strings=False)
    except ValueError:
        # Python's parser is slower, but also takes deep nesting and half a surrogate pair.
        return json.loads(text)


@lru_cache(maxsize=256)
def _typed_decoder(kind: Any) -> Decoder:
    adapter: TypeAdapter[Any] = TypeAdapter(kind)
    # Pydantic's own parser takes a number through a float, which would round an amount.
    exact = _has_decimal(adapter.core_schema)

    def decode(text: str) -> Any:
        try:
            if exact:
                return adapter.validate_python(json.loads(text, parse_float=Decimal), strict=False)
            return adapter.validate_json(text)
        except ValidationError as error:
            raise ValueError(_describe(error)) from None

    return decode


def _has_decimal(schema: object) -> bool:
    if isinstance(schema, dict):
        return schema.get("type") == "decimal" or any(map(_has_decimal, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_decimal, schema))


def _describe(error: ValidationError) -> str:
    lines = [
        ": ".join(filter(None, [".".join(map(str, mistake["loc"])), mistake["msg"]]))
        for mistake in error.errors()[:_MISTAKES_SHOWN]
    ]
    if error.error_count() > _MISTAKES_SHOWN:
        lines.append(f"and {error.error_count() - _MISTAKES_SHOWN} more")
    return "; ".join(lines)


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"JSON has no {name}")


_SYNTAX = json.JSONDecoder(parse_constant=_refuse_constant, parse_int=str, parse_float=str)
