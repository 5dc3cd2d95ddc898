"""Finds calls that were let through against what the log itself says of approvals and freezes.

A server refuses such calls, unless it is of an earlier release or its store was being edited. The
log's proofs still hold then, so these are warnings and not tampering.
"""

from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Any

_MOST_LISTED = 20
# A bundle is read before its signature, so these also bound what a forged one can cost.
_MOST_APPROVALS, _MOST_FREEZES, _LONGEST_NAME = 500_000, 2000, 256


class Violations:
    """Takes consecutive records, and remembers only the approvals and freezes that are in force.

    It keeps hashes of names, which may be of any length.
    """

    def __init__(self, *, from_the_start: bool = True) -> None:
        self._from_the_start = from_the_start
        self._unused: dict[int, int | None] = {}
        self._remembered: dict[int, bool] = {}
        self._freezes: dict[int, tuple[int, str | None, str | None]] = {}
        self._listed: list[str] = []
        self._count = 0
        self._gave_up: list[str] = []

    def warnings(self) -> list[str]:
        more = self._count - len(self._listed)
        return self._listed + [f"WARNING: and {more:,} more."] * bool(more) + self._gave_up

    def take(self, record: Mapping[str, Any]) -> None:
        if self._gave_up:
            return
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
            request = hash(data["request"])
            self._unused[request] = hash((data["decided_by"], data["tool"], data["requester"]))
            if "remembered" in data:
                self._remembered[request] = True
        elif kind == "approval.withdrawn":
            self._remembered[hash(data["request"])] = False
        elif kind == "freeze.set":
            actor, tool = (
                None if name is None else str(name)[:_LONGEST_NAME]
                for name in (data["actor"], data["tool"])
            )
            self._freezes[hash(data["id"])] = position, actor, tool
        elif kind == "freeze.lifted":
            self._freezes.pop(hash(data["id"]), None)
        self._check_room(position)

    def _check_room(self, position: int) -> None:
        approvals = len(self._unused) + len(self._remembered)
        if approvals > _MOST_APPROVALS or len(self._freezes) > _MOST_FREEZES:
            self._gave_up = [
                f"WARNING: calls after record {position} were not checked against approvals and "
                "freezes, as there are too many. Check a bundle of a shorter period."
            ]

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
            requests = (hash(grant["request"]) for grant in grants)
            if not all(self._remembered.get(each, not self._from_the_start) for each in requests):
                self._warn(call, "on a remembered approval that was withdrawn or is not on record")
        elif note["state"] == "approved":
            request = hash(note["request"])
            said = hash((note["decided_by"], call["tool"], call["actor"]))
            if self._unused.pop(request, None if self._from_the_start else said) != said:
                self._warn(call, "on an approval that was used, is another's or is not on record")
            if not self._from_the_start:
                self._unused[request] = None
                self._check_room(call["position"])

    def _warn(self, call: Mapping[str, Any], how: str) -> None:
        self._count += 1
        if len(self._listed) < _MOST_LISTED:
            self._listed.append(
                f"WARNING: record {call['position']} (id {call['id']!s:.64}) "
                f"let a call through {how}."
            )
