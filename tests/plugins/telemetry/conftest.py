import importlib.util
import logging
import os

import pytest

from support import need


@pytest.fixture(autouse=True)
def otlp(monkeypatch):
    """A receiver, and no variable that could send anything elsewhere."""
    need(importlib.util.find_spec("opentelemetry.sdk"), "the extra `telemetry`")
    from support.otlp import Receiver

    for name in [name for name in os.environ if name.startswith("OTEL_")]:
        monkeypatch.delenv(name)
    with Receiver() as receiver:
        monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
        yield receiver


@pytest.fixture
def logged(monkeypatch):
    """The lines that the plugin logs."""
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(logging.getLogger("hookhost.telemetry"), "handlers", [handler])
    return lines
