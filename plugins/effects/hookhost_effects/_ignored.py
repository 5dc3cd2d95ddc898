"""The files that git ignores."""

import os
from typing import Any


class Ignored:
    """What `.gitignore` files keep from a search. Outside a repository they have no force."""

    def __init__(self) -> None:
        self._rules: dict[str, list[tuple[str, Any]] | None] = {}

    def _rules_in(self, folder: str) -> list[tuple[str, Any]] | None:
        """The rules that hold in a folder, outermost first, or None outside a repository."""
        if folder not in self._rules:
            from pathspec import GitIgnoreSpec

            parent = os.path.dirname(folder)
            rules: list[tuple[str, Any]] | None = []
            if not os.path.exists(os.path.join(folder, ".git")):
                rules = None if parent == folder else self._rules_in(parent)
            # A search also obeys the last two, in which a `!` can bring a file back.
            for name in (".gitignore", ".ignore", ".rgignore") if rules is not None else ():
                path = os.path.join(folder, name)
                if os.path.isfile(path):
                    with open(path, encoding="utf-8", errors="replace") as file:
                        rules = [*(rules or ()), (folder, GitIgnoreSpec.from_lines(file))]
            self._rules[folder] = rules
        return self._rules[folder]

    def has(self, path: str, is_folder: bool) -> bool:
        try:
            rules = self._rules_in(os.path.dirname(path)) or ()
        except (OSError, ValueError):
            return False
        for folder, spec in reversed(rules):
            found = spec.check_file(path[len(folder) :].lstrip("/") + "/" * is_folder).include
            if found is not None:
                return bool(found)
        return False
