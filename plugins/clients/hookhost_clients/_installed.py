"""Finds our hooks among those in a client's file, whatever else it holds."""

from pathlib import Path
from typing import Any, NamedTuple

from hookhost_agents import is_ours

from ._clients import NAME, hooks_files
from ._file import MAX_BYTES, ClientFile, Keys, readable


class Installed(NamedTuple):
    """One of our hooks, as a file has it."""

    keys: Keys
    """`hooks`, the event and an index. Except in Cursor, then `hooks` and an index again."""
    handler: dict[str, Any]
    matcher: object

    @property
    def event(self) -> str:
        return str(self.keys[1])

    @property
    def sees_all(self) -> bool:
        """Whether it runs for every tool, and the client waits for its answer."""
        narrowed = self.handler.get("async") or self.handler.get("if")
        return self.matcher in (None, "", "*", ".*") and not narrowed


def installed(file: ClientFile) -> list[Installed]:
    found, events = [], file.get("hooks")
    for event, groups in events.items() if isinstance(events, dict) else ():
        for index, group in _objects(groups):
            handlers = _objects(group.get("hooks"))
            inner: list[tuple[Keys, Any]] = [(("hooks", n), handler) for n, handler in handlers]
            found += [
                Installed(("hooks", event, index, *keys), handler, group.get("matcher"))
                for keys, handler in inner or [((), group)]
                if is_ours(handler.get("command"))
            ]
    return found


def files_with_hooks(client: str) -> list[ClientFile]:
    """Those of the user's and the project's files that hold hooks of ours."""
    paths = [*hooks_files(client, project=False), *hooks_files(client, project=True)]
    return list(filter(installed, readable(paths)))


def mentions_us(path: Path) -> bool:
    """For a file that does not parse: whether a hook or server of ours seems to be in it."""
    try:
        is_small = path.is_file() and path.stat().st_size <= MAX_BYTES
        text = path.read_text("utf-8", "replace") if is_small else ""
    except OSError:
        return False
    return is_ours(text.replace("\\\\", "\\")) or (NAME in text and '"serve"' in text)


def _objects(items: object) -> list[tuple[int, dict[str, Any]]]:
    listed = items if isinstance(items, list) else []
    return [(index, item) for index, item in enumerate(listed) if isinstance(item, dict)]
