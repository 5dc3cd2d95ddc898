"""OpenTelemetry traces and metrics for every call."""
