"""Which policies a record names, and which `policy.changed` records add up to their texts."""

import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Any

from ._filters import note_of

TYPE = "policy.changed"
_LONGEST_DIGEST = 80
_NOTE = re.compile(r"policy|site_policy(_[0-9]+)?")


def named_by(record: Mapping[str, Any]) -> list[str]:
    if type(notes := record.get("notes")) is not dict:
        return []
    digests = (note_of(record, name).get("digest") for name in notes if _NOTE.fullmatch(name))
    return [digest[:_LONGEST_DIGEST] for digest in digests if type(digest) is str]


class PolicyTexts:
    """Is given such records in order. A text counts only if it is whole and has its digest."""

    def __init__(self) -> None:
        self.positions: dict[str, list[int]] = {}
        """For each digest, the records that first held its text."""
        self.held = 0
        """How many positions it has had to remember."""
        self._begun: dict[str, tuple[Any, list[int]]] = {}

    def take(self, record: Mapping[str, Any]) -> None:
        data = record.get("data")
        if not isinstance(data, dict):
            return
        digest, text, part = data.get("digest"), data.get("text"), data.get("part", 0)
        if type(digest) is not str or type(text) is not str or digest in self.positions:
            return
        if part == 0 and len(digest) <= _LONGEST_DIGEST:
            self._begun[digest] = sha256(), []
        if digest not in self._begun or part != len(self._begun[digest][1]):
            return
        hashed, positions = self._begun[digest]
        hashed.update(text.encode(errors="replace"))
        positions.append(record["position"])
        self.held += 1
        if digest == f"sha256:{hashed.hexdigest()}":
            self.positions[digest] = self._begun.pop(digest)[1]
