"""What a policy may know about a path: where it lies, and what kind of file it is."""

import os
import tempfile
from collections.abc import Iterable, Mapping
from typing import Any

from ._build_output import is_build_output
from ._paths import readings

Facts = dict[str, Any]
_USUAL_TEMPORARY = ("/tmp", "/var/tmp", "/var/folders", "/run/user")


def _forms(folders: Iterable[str | os.PathLike[str]]) -> tuple[str, ...]:
    return tuple(form for folder in folders for form in readings(os.path.abspath(folder)))


def _within(path: str, roots: tuple[str, ...]) -> tuple[str, int]:
    """The path from the innermost of the roots that holds it, and the length of that root."""
    best = "", -1
    for root in roots if path.startswith(roots) else ():
        if len(root) > best[1] and path.startswith(root):
            if len(path) == len(root):
                best = ".", len(root)
            elif path[len(root)] == "/" or root.endswith("/"):
                best = path[len(root) :].lstrip("/"), len(root)
    return best


class Places:
    """The folders that give a path its meaning, each as named and as it really is."""

    def __init__(
        self,
        project: str,
        own: Mapping[str, Iterable[str | os.PathLike[str]]],
        account_home: os.PathLike[str] | None = None,
    ) -> None:
        """`account_home` is given under a site, whose rules HOME and TMPDIR must not move."""
        self.project = project
        self.home = os.path.expanduser("~")
        self._project, self._home = _forms([project]), _forms([self.home])
        self._account = _forms([account_home] if account_home else [])
        temporary = [tempfile.gettempdir()]
        if account_home and os.name != "nt":
            usual = _forms(_USUAL_TEMPORARY)
            temporary = [each for each in temporary if _within(os.path.realpath(each), usual)[0]]
        self._temporary = _forms([*temporary, "/tmp", "/var/tmp"])
        self._own = {fact: _forms(paths) for fact, paths in own.items()}

    def facts(self, path: str) -> Facts:
        in_project, project_depth = _within(path, self._project)
        in_home, home_depth = _within(path, self._home)
        if self._account and (in_account := _within(path, self._account))[0]:
            in_home, home_depth = in_account
        in_temporary, temporary_depth = _within(path, self._temporary)
        # A project or a home that lies in the temporary folder is not temporary.
        temporary = in_temporary != "." and temporary_depth > max(project_depth, home_depth)
        if temporary and any(_within(root, (path,))[0] for root in (*self._project, *self._home)):
            temporary = False
        root = path[:project_depth]
        return {
            "name": path.rpartition("/")[2],
            "project_path": in_project,
            "home_path": in_home,
            "temporary": temporary,
            "build_output": bool(in_project) and is_build_output(root, in_project),
            **{
                fact: (depth := _within(path, paths)[1]) >= 0 and depth != project_depth
                for fact, paths in self._own.items()
            },
        }
