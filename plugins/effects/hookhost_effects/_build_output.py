"""Tells what a build makes, and can make again, from what people wrote."""

_FOLDERS = frozenset({"node_modules", "dist", "build", "target", "__pycache__", ".venv"})


def is_build_output(project: str, path: str) -> bool:
    """`path` is relative to the project."""
    return not _FOLDERS.isdisjoint(path.split("/"))
