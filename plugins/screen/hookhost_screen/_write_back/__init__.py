"""Keeps a redaction from being written back over the value that it stood for."""
