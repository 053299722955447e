"""The secrets that a worker offers, and keeping them out of what an attempt says."""

import json
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from urllib.parse import quote

from duely._errors import Failure, SettingsError

# A name that stays inside the directory, and passes over Kubernetes' own `..data` entries.
_NAME = re.compile(r"[A-Za-z0-9_-][A-Za-z0-9_.-]*")
_JSON_STRING = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"')
# The shortest line of a secret of several lines that is masked by itself too.
_TELLING_LINE = 8


class Secrets:
    def __init__(self, variables: Sequence[str], directory: str | os.PathLike[str] | None) -> None:
        # Whoever wrote NAME=VALUE must not find the value in a log.
        if isinstance(variables, str) or not all(map(_NAME.fullmatch, variables)):
            raise SettingsError("secrets: expected a list of the names of variables")
        for name in variables:
            if name not in os.environ:
                raise SettingsError(f"secrets: the environment has no variable {name}")
        self._variables = {name: os.environ[name] for name in variables}
        self._directory = None if directory is None else Path(directory)
        if self._directory is not None and not self._directory.is_dir():
            raise SettingsError(f"secrets_dir: {directory} is not a directory")

    def names(self) -> list[str]:
        files = self._directory.glob("*") if self._directory else ()
        found = {file.name for file in files if _NAME.fullmatch(file.name) and file.is_file()}
        return sorted(found | self._variables.keys())

    def value(self, name: str) -> str:
        if name in self._variables:
            return self._variables[name]
        if self._directory is None or not _NAME.fullmatch(name):
            raise Failure(f"this worker does not offer the secret {name}")
        try:
            text = (self._directory / name).read_bytes().decode("utf-8-sig")
        except OSError as error:
            raise Failure(f"cannot read the secret {name}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise Failure(f"the secret {name} is not UTF-8") from None
        # Editors and `echo` end a file with a line break that is no part of the secret.
        return re.sub(r"\r?\n\Z", "", text)


class Mask:
    """Hides each value as it is, line by line, and as it looks in JSON, a URL and a `repr`."""

    def __init__(self, values: Iterable[str] = ()) -> None:
        self._forms: set[str] = set()
        for value in filter(None, values):
            self._forms |= {
                value,
                json.dumps(value)[1:-1],
                json.dumps(value, ensure_ascii=False)[1:-1],
                quote(value, safe="", errors="surrogateescape"),
                repr(value)[1:-1],
            }
            lines = map(str.strip, value.splitlines())
            self._forms.update(line for line in lines if len(line) >= _TELLING_LINE)

    def text(self, text: str) -> str:
        if not self._forms:
            return text
        found = []
        for form in self._forms:
            at = -1
            while (at := text.find(form, at + 1)) >= 0:
                found.append((at, at + len(form)))
        parts, done = [], 0
        for start, end in sorted(found):
            if start >= done:
                parts += [text[done:start], "***"]
            done = max(done, end)
        return "".join(parts) + text[done:]

    def json(self, text: str) -> str:
        """Masks within the strings of JSON, which stays valid."""
        if not self._forms:
            return text
        return _JSON_STRING.sub(
            lambda string: json.dumps(self.text(json.loads(string[0])), ensure_ascii=False), text
        )
