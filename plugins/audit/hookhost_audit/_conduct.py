"""Finds calls that were let through against what the log itself says of approvals and freezes.

A server refuses those, but one of an earlier release, or one whose store was being edited, may not
have. Every proof then holds, so they are warnings.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

_MOST_LISTED = 20


class Conduct:
    """Is given an unbroken run of records. It holds only the approvals and freezes in force."""

    def __init__(self, *, from_the_start: bool = True) -> None:
        self._from_the_start = from_the_start
        self._unused: dict[str, tuple[object, ...] | None] = {}
        self._remembered: dict[str, bool] = {}
        self._freezes: dict[str, tuple[int, str | None, str | None]] = {}
        self._listed: list[str] = []
        self._count = 0

    def warnings(self) -> list[str]:
        more = self._count - len(self._listed)
        return self._listed + [f"WARNING: and {more:,} more."] * bool(more)

    def take(self, record: Mapping[str, Any]) -> None:
        try:
            kind = record["type"]
            if kind == "intent" or (kind == "outcome" and record["outcome"] == "allowed"):
                self._admitted(record)
            elif kind != "outcome":
                self._other(kind, record["position"], record["data"])
        except (KeyError, TypeError, AttributeError):  # Any plugin may use these names.
            pass

    def _other(self, kind: str, position: int, data: Mapping[str, Any]) -> None:
        if kind == "approval.approved" and data["kind"] == "call":
            self._unused[data["request"]] = data["decided_by"], data["tool"], data["requester"]
            if "remembered" in data:
                self._remembered[data["request"]] = True
        elif kind == "approval.withdrawn":
            self._remembered[data["request"]] = False
        elif kind == "freeze.set":
            self._freezes[data["id"]] = position, data["actor"], data["tool"]
        elif kind == "freeze.lifted":
            self._freezes.pop(data["id"], None)

    def _admitted(self, call: Mapping[str, Any]) -> None:
        for position, actor, tool in self._freezes.values():
            if actor in (None, call["actor"]) and (tool is None or fnmatchcase(call["tool"], tool)):
                self._warn(call, f"during the freeze of record {position}")
                break
        if not (note := call["notes"].get("approval")):
            return
        # In a run that starts later, a decision that we have not seen may lie before it.
        if note["state"] == "remembered":
            grants = (note, *note.get("also", ()))
            if not all(
                self._remembered.get(g["request"], not self._from_the_start) for g in grants
            ):
                self._warn(call, "on a remembered approval that was withdrawn or is not on record")
        elif note["state"] == "approved":
            request, said = note["request"], (note["decided_by"], call["tool"], call["actor"])
            if self._unused.pop(request, None if self._from_the_start else said) != said:
                self._warn(call, "on an approval that was used, is another's or is not on record")
            if not self._from_the_start:
                self._unused[request] = None

    def _warn(self, call: Mapping[str, Any], how: str) -> None:
        self._count += 1
        if len(self._listed) < _MOST_LISTED:
            self._listed.append(
                f"WARNING: record {call['position']} (id {call['id']}) let a call through {how}."
            )
