"""OpenTelemetry traces and metrics for every call."""

from ._plugin import Telemetry

__all__ = ["Telemetry"]
