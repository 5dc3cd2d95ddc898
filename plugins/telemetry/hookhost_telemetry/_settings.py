"""`[telemetry]`, and the variables that the OpenTelemetry SDK is to see."""

import contextlib
import os
import re
from collections.abc import Iterator, Mapping

import attrs

SECRET_VARIABLES = tuple(
    f"OTEL_EXPORTER_OTLP_{signal}{what}"
    for signal in ("", "TRACES_", "METRICS_", "LOGS_")
    for what in ("HEADERS", "CLIENT_KEY")
)
_MAX_FLUSH = 20


@attrs.frozen
class Settings:
    env: dict[str, str] | None = attrs.field(default=None, repr=False)
    """Takes the place of all the process's OTEL_* variables. A client's own are meant for its
    own collector, and mixing the two could send one's headers to the other."""
    flush_timeout: float = 1

    def __attrs_post_init__(self) -> None:
        if not 0 <= self.flush_timeout <= _MAX_FLUSH:
            raise ValueError(f"flush_timeout must be from 0 to {_MAX_FLUSH} seconds")
        for name, value in (self.env or {}).items():
            if not re.fullmatch(r"OTEL_[A-Z0-9_]+", name):
                raise ValueError(f"env takes only variables named OTEL_*, and not {name[:80]!r}")
            if "\0" in value:
                raise ValueError(f"env.{name} holds a NUL character, which no variable can")

    def variables(self) -> dict[str, str]:
        """Those in force. OpenTelemetry takes an empty one as unset."""
        given = _own_variables() if self.env is None else self.env
        return {name: value.strip() for name, value in given.items() if value.strip()}


def _own_variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if name.startswith("OTEL_")}


@contextlib.contextmanager
def in_environment(variables: Mapping[str, str]) -> Iterator[None]:
    """The SDK's constructors read `os.environ`, even for what they are given as arguments.

    Do not await inside: a program that started meanwhile would inherit the variables.
    """

    def swap(old: Mapping[str, str], new: Mapping[str, str]) -> None:
        for name in old.keys() - new.keys():
            os.environ.pop(name, None)
        os.environ.update(new)

    before = _own_variables()
    try:
        swap(before, variables)
        yield
    finally:
        swap(variables, before)
