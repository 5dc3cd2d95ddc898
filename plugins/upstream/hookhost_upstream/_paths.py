"""The folders of the reference filesystem server, and where it takes a relative path to lead."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

FILESYSTEM_SERVER = "secure-filesystem-server"


def allowed_folders(command: Sequence[str], cwd: Path) -> list[str]:
    """The folders that end its command line."""
    found: list[str] = []
    for word in command[1:]:
        folder = os.path.normpath(cwd / os.path.expanduser(word))
        if "server-filesystem" in word or os.path.isfile(folder):
            found.clear()  # All up to here named the server itself.
        elif os.path.isdir(folder):
            found.append(folder)
    return found


def among(path: str, folders: Sequence[str]) -> str | None:
    """It takes the first folder from which the path stays inside any of them."""
    found = [os.path.normpath(os.path.join(folder, path)) for folder in folders]
    inside = (each for each in found if any(Path(each).is_relative_to(f) for f in folders))
    return next(inside, found[0] if found else None)


def real_folders(roots: Sequence[Mapping[str, Any]]) -> list[str]:
    """The roots that it accepts, as it spells them."""
    from urllib.request import url2pathname

    urls = [urlsplit(root["uri"]) for root in roots if root["uri"].startswith("file://")]
    paths = [url2pathname(url.path) for url in urls if url.netloc in ("", "localhost")]
    return [os.path.realpath(path) for path in paths if os.path.isdir(path)]


def narrowed(roots: Sequence[Mapping[str, Any]], folders: Sequence[str]) -> list[Any]:
    """The parts of the roots that lie in the folders which the config names, if it names any.

    The server would put the roots in place of its folders, and so could open up more.
    """
    own = [Path(folder).resolve() for folder in folders]
    kept: list[Any] = []
    for root in roots:
        for path in map(Path, real_folders([root])):
            if any(path.is_relative_to(folder) for folder in own):
                kept.append(root)
            else:
                kept += [{"uri": folder.as_uri()} for folder in own if folder.is_relative_to(path)]
    return kept if own else list(roots)


def listed(result: Mapping[str, Any]) -> list[str]:
    """The folders in a result of `list_allowed_directories`."""
    text = "".join(block.get("text", "") for block in result.get("content", ()))
    return [line for line in text.split("\n")[1:] if line]
