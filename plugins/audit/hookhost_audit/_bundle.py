"""Checks a bundle line by line, with no store, as docs/reference/bundle-format.md says.

A bundle walks the whole log in order. Each step is a record, or the hash of a run of records that
are left out. So one root proves every record, and that no other lies between two neighbours.
"""

import re
from hashlib import sha256
from typing import Any, NamedTuple

import attrs
import orjson

from hookhost import HookhostError

from . import _policy_texts, _tree
from ._formats import Checkpoint, Tampered, Verifier
from ._log import VERSION
from ._verify import hands_over
from ._violations import Violations

MAGIC, FORMAT = "hookhost-bundle", 1
MAX_RECORD, MAX_LINE = 2**22, 2**25
MAX_HELD = 100_000
CONTENT = b'["content",'
_HASH = re.compile(rb'\["hash",([1-9][0-9]{0,17}),"([0-9a-f]{64})"\]\n')
_END = re.compile(rb'\["end","([0-9a-f]{64})"\]\n')
_TIME = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}T[0-9]{2}:[0-9]{2}:[0-9]{2}\.[0-9]{6}Z")
_text, _is = attrs.validators.matches_re(_TIME), attrs.validators.instance_of


class Malformed(ValueError):
    """This is not a line of a bundle, or not at this place."""


@attrs.frozen(kw_only=True)
class Claim:
    """The first line: what the bundle says that it holds."""

    since: str | None = attrs.field(validator=attrs.validators.optional(_text))
    until: str | None = attrs.field(validator=attrs.validators.optional(_text))
    first: int = attrs.field(validator=[_is(int), attrs.validators.ge(0)])
    end: int = attrs.field(validator=_is(int))
    """The period's records are at the positions from `first` and below `end`."""
    filters: dict[str, Any] = attrs.field(validator=_is(dict))

    def __attrs_post_init__(self) -> None:
        if self.since and self.until and self.since > self.until:
            raise ValueError("the period ends before it starts")

    def holds(self, position: int) -> bool:
        return self.first <= position < self.end

    def covers(self, time: str) -> bool:
        return (self.since or "") <= time and (self.until is None or time < self.until)


class Restore(NamedTuple):
    """The log went on from a copy of `size` records, when the old key had signed `reached`."""

    size: int
    reached: int | None
    time: str


def line_of(*items: object) -> bytes:
    return orjson.dumps(items) + b"\n"


def seal(digest: str) -> str:
    """An extra line for the checkpoint, by which the log's key signs the whole bundle."""
    return f"bundle {digest}\n"


class Check:
    """Takes each line, and then `finish` gives the verdict. Only then can its fields be trusted.

    Raises `Tampered` if a proof fails, `Malformed`, or `HookhostError` if it cannot tell.
    """

    claim: Claim
    checkpoint: Checkpoint
    violations: Violations

    def __init__(self, saved: Checkpoint | None = None) -> None:
        self.hashed = sha256()
        self.size = self.records = self.inside = self.misdated = 0
        self.contents = self.without_content = 0
        """How many records have their content here, and how many of the period's lack it."""
        self.last_time = ""
        self.edges: dict[str, str] = {}
        """The dates of the records just "before" and "after" the period."""
        self.keys: list[Verifier] = []
        self.handovers: list[tuple[int, str]] = []
        """For each key, the position and time of its record."""
        self.restores: list[Restore] = []
        self.policies: dict[str, int] = {}
        """Each digest that a record names, and the position of the first that does."""
        self.texts = _policy_texts.PolicyTexts()
        self.is_sealed = False
        self._saved, self._root_at_saved = saved, b""
        self._peaks, self._content_digest, self._newest_version = b"", None, 0
        self._expected = self._header

    def take(self, line: bytes) -> None:
        """`line` ends in a line feed alone."""
        self._expected(line)
        self.hashed.update(line)

    def _header(self, line: bytes) -> None:
        found = re.match(rb'\["%b",([0-9]{1,9}),' % MAGIC.encode(), line)
        if not found:
            raise Malformed(f'does not start with ["{MAGIC}"')
        if int(found[1]) != FORMAT:
            raise HookhostError("The bundle is from a newer release. Upgrade hookhost.")
        try:
            _, _, fields = _parsed(line)
            self.claim = Claim(**fields)
        except (ValueError, TypeError):
            raise Malformed("is not a whole header") from None
        self.violations = Violations(from_the_start=not self.claim.first)
        self._expected = self._step

    def _step(self, line: bytes) -> None:
        digest, self._content_digest = self._content_digest, None
        if line.startswith(b"{"):
            self._record(line[:-1])
        elif found := _HASH.fullmatch(line):
            self._left_out(int(found[1]), bytes.fromhex(found[2].decode()))
        elif line.startswith(CONTENT) and line.endswith(b"}]\n"):
            if sha256(memoryview(line)[len(CONTENT) : -2]).hexdigest() != digest:
                raise Tampered(f"The content after record {self.size - 1} is not that record's.")
            self.contents += 1
            self.without_content -= self.claim.holds(self.size - 1)
        elif line.startswith(b'["checkpoint",'):
            self._signed_head(line)
        elif _END.fullmatch(line):
            raise Tampered("The bundle's checkpoint was removed.")
        else:
            raise Malformed("is not a line of a bundle")
        if self._saved and self.size == self._saved.size:
            self._root_at_saved = _tree.root(self._peaks)

    def _record(self, data: bytes) -> None:
        record, position = _parsed(data), self.size
        try:
            if record["position"] != position:
                raise Tampered(
                    f"Record {position} is missing or was moved: in its place is one that was "
                    f"written as record {record['position']!r:.20}."
                )
            if len(record["time"]) > 40:
                raise ValueError
            self._place(position, record["time"])
            self._newest_version = max(self._newest_version, record["version"])
            if (kind := record["type"]) == "key" or not position:
                self._key(record)
            elif kind == _policy_texts.TYPE:
                self.texts.take(record)
            elif kind == "restore":
                self._restore(record)
        except (ValueError, TypeError, KeyError, AttributeError):
            raise Tampered(f"Record {position} was changed, and is no longer a record.") from None
        if not self.claim.filters and self.claim.holds(position):
            self.violations.take(record)
        for digest in _policy_texts.named_by(record):
            self.policies.setdefault(digest, position)
        # Nothing is known to be signed until the last lines, so a forgery must not fill the memory.
        if len(self.keys) + len(self.policies) + self.texts.held > MAX_HELD:
            raise HookhostError(
                f"A bundle may have up to {MAX_HELD:,} keys, policies and parts of their texts. "
                "Export a shorter period."
            )
        self._content_digest = record.get("content_digest")
        self.without_content += self._content_digest is not None and self.claim.holds(position)
        self._peaks = _tree.append(self._peaks, position, data)[0]
        self.size, self.records, self.last_time = position + 1, self.records + 1, record["time"]

    def _place(self, position: int, time: str) -> None:
        """The records on both sides of a period show by their dates that it was not cut."""
        claim = self.claim
        is_dated_inside = claim.covers(time)
        if claim.holds(position):
            self.inside += 1
            self.misdated += not is_dated_inside
        elif claim.filters:
            return
        elif (
            is_dated_inside
            or (position == claim.first - 1 and time >= (claim.since or ""))
            or (position == claim.end and (claim.until is None or time < claim.until))
        ):
            raise Tampered(
                f"The period was cut or relabelled: record {position} is said to lie "
                f"{'before' if position < claim.first else 'after'} it, but is dated {time}."
            )
        elif position in (claim.first - 1, claim.end):
            self.edges["before" if position < claim.first else "after"] = time

    def _follows_a_handover(self) -> bool:
        return len(self.handovers) > 1 and self.handovers[-1][0] == self.size - 1

    def _restore(self, record: dict[str, Any]) -> None:
        """A plugin may use this type too. Ours comes straight after the change of key."""
        if self._follows_a_handover() and record["data"].get("size") == self.size - 1:
            reached = record["data"].get("reached")
            reached = reached if type(reached) is int else None
            self.restores.append(Restore(self.size - 1, reached, record["time"]))

    def _key(self, record: dict[str, Any]) -> None:
        key = Verifier.parse((data := record["data"])["key"])
        if self.keys and not hands_over(
            data["handover"], self.keys[-1], key, self.size, self._peaks
        ):
            raise Tampered(
                f"Record {self.size} hands over a log that the key before it did not sign: "
                "it, or a line before it, was changed or left out."
            )
        self.keys.append(key)
        self.handovers.append((self.size, record["time"]))

    def _left_out(self, count: int, top: bytes) -> None:
        start, claim = self.size, self.claim
        if count & count - 1 or start % count or not start:
            raise Tampered(f"The hash at record {start} does not fit there: lines were changed.")
        if not claim.filters:
            if start <= claim.end and start + count >= claim.first:
                raise Tampered(
                    f"Record {max(start, claim.first - 1)} is left out, though the bundle claims "
                    "to hold all of its period and the record on each side."
                )
            if self._follows_a_handover():
                raise Tampered(f"Record {start} is left out, and could be the record of a restore.")
        self._peaks = _tree.append_subtree(self._peaks, start, count, top)
        self.size += count

    def _signed_head(self, line: bytes) -> None:
        try:
            _, text = _parsed(line)
            self.checkpoint = head = Checkpoint.parse(text)
        except (ValueError, TypeError, AttributeError):
            raise Malformed("is not a whole checkpoint") from None
        if (head.size, head.root) != (self.size, _tree.root(self._peaks)):
            raise Tampered(
                f"The bundle's lines do not add up to the signed log of {head.size:,} records: "
                "one was changed, added or removed."
            )
        if not self.keys or not self.keys[-1].signed(head):
            raise Tampered("The bundle's checkpoint is not signed by the log's latest key.")
        if head.extension not in ("", seal(self.hashed.hexdigest())):
            raise Tampered("The bundle was changed after it was sealed.")
        claim, self.is_sealed = self.claim, bool(head.extension)
        if not claim.first <= claim.end <= self.size:
            raise Tampered("The bundle claims records that the signed log does not have.")
        if not claim.filters and claim.until and claim.end == self.size:
            raise Tampered(f"No record shows that the log went on until {claim.until}.")
        self._expected = self._end

    def _end(self, line: bytes) -> None:
        if not (found := _END.fullmatch(line)):
            raise Malformed("is not the end of a bundle")
        if found[1].decode() != self.hashed.hexdigest():
            raise Tampered("The bundle was changed: it does not match the digest in its last line.")
        self._expected = self._nothing

    def _nothing(self, line: bytes) -> None:
        raise Malformed("comes after the bundle's end")

    def finish(self, trusted: Verifier) -> None:
        if self._expected != self._nothing:
            raise HookhostError("The bundle is cut short: it lacks its end. Get a whole copy.")
        if trusted.text not in [key.text for key in self.keys]:
            is_ours = trusted.name == self.keys[-1].name
            raise HookhostError(
                f"Cannot check the bundle with {trusted.label}: it is signed by "
                f"{self.keys[-1].label}. "
                + "If the log got your key after this export, ask for a new export. " * is_ours
                + "Take a key only from the log's owner, never from a bundle."
            )
        if self._newest_version > VERSION:
            raise HookhostError("The bundle has records from a newer release. Upgrade hookhost.")
        if self._saved:
            self._continues(self._saved)

    def _continues(self, saved: Checkpoint) -> None:
        if saved.size > self.size or not any(key.signed(saved) for key in self.keys):
            raise Tampered(
                f"The bundle's log of {self.size:,} records does not continue the saved checkpoint "
                f"of {saved.size:,}. Unless that was saved after the export, or is another log's, "
                "the log was rolled back or replaced."
            )
        if not self._root_at_saved:
            raise HookhostError(
                "The bundle lacks the hashes that would tie it to the saved checkpoint. Send that "
                "to the log's owner, for `hookhost log export --checkpoint FILE`."
            )
        if self._root_at_saved != saved.root:
            raise Tampered(
                f"Records 0 to {saved.size - 1} are not those of the saved checkpoint. The log was "
                "rewritten, or rolled back and then added to."
            )


def _parsed(data: bytes) -> Any:
    if len(data) > MAX_RECORD:
        raise Malformed(f"is over {MAX_RECORD >> 20} MiB")
    try:
        return orjson.loads(data)
    except ValueError:
        raise Malformed("is not whole JSON") from None
