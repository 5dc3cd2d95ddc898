"""How the names of files, programs and destinations are written, and text that cannot fit one."""

import os
import re
from collections.abc import Collection

_PATHS = {"read", "write", "delete"}
_RELATIVE = re.compile(r"/|~/|\.\.?/")
_ALTERNATIVES = re.compile(r"\{[^{}]*,[^{}]*\}")
_PORT = re.compile(r"[^:]+:\d+")
_FILE = re.compile(r"\.\w|[~.]?/|\*[./]")


def looks_like_a_file(text: str) -> bool:
    return _FILE.match(text) is not None


def broken_rule(attribute: str, parts: list[str], actions: Collection[str]) -> str | None:
    """How an attribute's values are written, if these parts of a pattern cannot fit one."""
    text, kinds = "*".join(parts), set(actions)
    if len(parts) == 1 and "*" in text:
        return f'Only `like` takes a wildcard: write resource.{attribute} like "{text}"'
    if _ALTERNATIVES.search(text):
        return "The only wildcard is *: write a test for each alternative, joined by ||"
    if attribute.endswith("path"):
        return _of_a_path(attribute, parts)
    if attribute == "subcommand" and re.search("(^| )-", text):
        return "It holds no options: test context.words for those"
    if attribute == "name" and kinds <= _PATHS and "/" in text:
        return "It is the last part of the path: test resource.project_path or resource.path"
    if attribute == "name" and kinds == {"run"} and re.search("[/ ]", text):
        return "It is the program's name alone: for its words, test context.words or context.line"
    if attribute == "name" and kinds == {"send"} and not is_a_destination(text):
        return "It is the address or the host alone, in lower case, with no scheme, port or path"
    return None


def is_a_destination(text: str) -> bool:
    """Text with no dot may be an account, which is taken as it is."""
    if "://" in text or _PORT.fullmatch(text):
        return False
    is_a_host = "." in text and " " not in text
    return not is_a_host or (text == text.lower() and ("@" in text or "/" not in text))


def _of_a_path(attribute: str, parts: list[str]) -> str | None:
    start, text = parts[0], "*".join(parts)
    if attribute != "path" and _RELATIVE.match(start):
        return f"It is relative, with nothing in front: write {_RELATIVE.sub('', text, count=1)!r}"
    if attribute == "path" and start and not os.path.isabs(start):
        return "It is absolute: test resource.project_path or resource.home_path"
    if len(parts[-1]) > 1 and parts[-1].endswith("/"):
        return "It never ends in a slash: add a * for what is inside the folder"
    return None


def missed_by(attribute: str, text: str, written: Collection[str]) -> str | None:
    """For a pattern that is written as a glob: the files that it would fit as one, and does not."""
    if not attribute.endswith("path") or (attribute == "path" and text.startswith("**/")):
        return None
    direct = re.sub(r"(^|(?<=/))\*\*/", "", text)
    return direct if direct != text and direct not in written else None
