"""The `hookhost` command."""
