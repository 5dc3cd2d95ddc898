"""What goes on record about a call, and what is kept beside the log."""

import asyncio
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar

import attrs
import orjson

from hookhost import Call, HookhostError, Host, Outcome

from ._canonical import SMALL, canonical, quickly, slowly
from ._formats import kept_digest, kept_salt

WITHHELD = "[withheld]"
_MAX_ANNOTATIONS = 2048
_MAX_PROGRAMS = 64
_MAX_REMOVED = 100
_MAX_LABELS = 1024
_FAILED = object()

Entry = tuple[dict[str, Any], str | None]
"""A record's fields, and its content."""


@attrs.frozen(kw_only=True)
class Settings:
    """The `[audit]` table."""

    keep_arguments: bool = True
    keep_results: bool = False
    max_bytes: int = 2**16
    sync_all: bool = False
    key_file: Path | None = None
    key: str | None = attrs.field(default=None, repr=False)

    tightens: ClassVar[dict[str, Any]] = {
        **dict.fromkeys(["keep_results", "key", "key_file"], "free"),
        **dict.fromkeys(["max_bytes", "sync_all"], "more"),
    }

    def __attrs_post_init__(self) -> None:
        if not 1 <= self.max_bytes <= 2**24:
            raise ValueError(f"max_bytes must be from 1 to {2**24}.")
        if self.key is not None and self.key_file is not None:
            raise ValueError("give key or key_file, not both.")


@functools.cache
def os_user() -> str:
    if sys.platform == "win32":
        return os.environ.get("USERNAME", "")
    import pwd

    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # Containers often run as a number with no name.
        return str(os.geteuid())


class Draft:
    """One call's records in the making. The outcome repeats the intent, so one receipt says all."""

    def __init__(
        self,
        host: Host,
        settings: Settings,
        clean_labels: set[bytes],
        call: Call,
        salt: bytes | None = None,
    ) -> None:
        self._host, self._settings, self._call = host, settings, call
        self._clean_labels = clean_labels
        self._salt, self._salt_is_kept = salt or os.urandom(16), salt is not None
        self._notes: Mapping[str, Any] | None = None
        self._content: dict[str, Any] = {}
        self._removed: set[str] = set()
        self._blind = False
        annotations = call.annotations
        if len(annotations) > 1 and len(canonical(annotations)) > _MAX_ANNOTATIONS:
            hints = ("readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint")
            annotations = {k: annotations[k] for k in hints if type(annotations.get(k)) is bool}
        self._fields: dict[str, Any] = {
            "id": call.id,
            "scope": call.scope,
            "session": call.session,
            "actor": call.actor,
            "groups": call.groups,
            "os_user": os_user(),
            "client": WITHHELD,
            "tool": None if call.scope == "after" else call.tool if call.provider else WITHHELD,
            "provider": call.provider,
            "annotations": annotations,
            "notes": {},
            "arguments_digest": None,
        }
        if call.external:
            self._fields["external"] = True

    async def intent(self) -> Entry:
        await self._describe_call()
        if self._call.scope == "before":  # Nothing will be heard of it again.
            return self._entry({"type": "outcome", "outcome": "allowed", "ran": False}, True)
        return self._entry({"type": "intent"}, True)

    async def outcome(self, outcome: Outcome) -> Entry:
        # Only a call that ran is sure to have its intent, and so its arguments, in the store.
        alone = not outcome.ran or self._call.scope == "after"
        if self._call.external:
            alone = not self._salt_is_kept
        await self._describe_call()
        if not alone:
            self._content = {}
        keep, more = self._settings, dict[str, Any]()
        if outcome.result is not None:
            sent = outcome.result.to_json()
            sent.pop("_meta", None)
            if sum([len(block.text) for block in outcome.result.content]) > SMALL:
                more["result_digest"] = await asyncio.to_thread(lambda: self._digest(slowly(sent)))
            else:
                more["result_digest"] = self._digest(await _encoded(sent))
            if keep.keep_results:
                await self._take("result", sent, keep=True)
        # A reason quotes the arguments or, from a tool that failed, its output.
        if outcome.reason and (keep.keep_results if outcome.ran else keep.keep_arguments):
            await self._take("reason", outcome.reason, keep=True)
        if outcome.programs:
            more["programs"] = [
                {
                    "program": run.program,
                    "exit_code": run.exit_code,
                    "argv_digest": await self._take(f"argv_{n}", run.argv, keep.keep_arguments),
                }
                for n, run in enumerate(outcome.programs[:_MAX_PROGRAMS])
            ]
            more["program_count"] = len(outcome.programs)
        return self._entry(self._ending(outcome) | more, alone)

    def bare_outcome(self, outcome: Outcome) -> Entry:
        """A record that needs no hook and no time."""
        return self._fields | self._ending(outcome), None

    def _ending(self, outcome: Outcome) -> dict[str, Any]:
        return {
            "type": "outcome",
            "outcome": outcome.status,
            "code": outcome.code and str(outcome.code)[:256],
            "plugin": outcome.plugin,
            "ran": outcome.ran,
            "duration_us": int(outcome.duration * 1e6),
        }

    def _entry(self, more: dict[str, Any], needs_salt: bool) -> Entry:
        if not self._call.sensitive and (needs_salt or self._content):
            return self._fields | more, _to_json({"salt": self._salt.hex(), **self._content})
        return self._fields | more, None

    async def _describe_call(self) -> None:
        """Fill in whatever is missing or has changed since the intent."""
        call, fields = self._call, self._fields
        if (notes := call.notes) != self._notes:
            labels = {"client": call.client, "notes": notes}
            if call.scope != "after" and not call.provider:
                labels["tool"] = call.tool
            # Most calls repeat the labels of an earlier one. If the hooks let those into the log,
            # where they stay for good, asking again would protect nothing.
            known = quickly(labels) in self._clean_labels
            fields.update(labels if known else await self._redact_labels(labels))
            self._notes = notes
        if fields["arguments_digest"] is None and call.scope != "after":
            keep = self._settings.keep_arguments
            fields["arguments_digest"] = await self._take("arguments", call.arguments, keep)
            if call.effects:
                fields["effects_digest"] = await self._take_effects(keep)

    async def _take_effects(self, keep: bool) -> str:
        """Details repeat parts of the arguments, in pieces that a redact hook cannot recognise.

        So they are kept only if the hooks found nothing to remove.
        """
        effects = self._call.effects
        bare = [{"kind": effect.kind, "target": effect.target} for effect in effects]
        if not (self._call.sensitive or self._removed):
            whole = [
                {**entry, "details": {key: value for key, value in effect.details.items() if value}}
                for entry, effect in zip(bare, effects, strict=True)
            ]
            if not self._blind and await self._redact(whole) == whole:
                return await self._keep("effects", whole, whole, keep)
            if await self._redact(bare) == bare:
                return await self._take("effects", whole, keep)
        digest = await self._take("effects", bare, keep)
        if "effects" in self._content:
            self._content.setdefault("altered", {}).setdefault("effects", "redacted")
        return digest

    async def _redact_labels(self, labels: dict[str, Any]) -> dict[str, Any]:
        clean = await self._redact(labels)
        if not isinstance(clean, dict) or not all(
            isinstance(clean.get(key), dict if key == "notes" else str) for key in labels
        ):
            return {"notes": {"withheld": True}}
        if (text := quickly(labels)) and len(text) < _MAX_LABELS and text == quickly(clean):
            if len(self._clean_labels) >= _MAX_LABELS:
                self._clean_labels.clear()
            self._clean_labels.add(text)
        return {key: clean[key] for key in labels}

    async def _take(self, name: str, value: Any, keep: bool) -> str:
        """Keep a piece of content if that is wanted, and return its digest.

        The digest is of the redacted value: with the salt at hand, one of the original would
        let a short secret be found by guessing.
        """
        if self._call.sensitive:  # Its salt is never kept.
            return self._digest(await _encoded(value))
        value = list(value) if isinstance(value, tuple) else value
        clean = _FAILED if self._blind else await self._redact(value)
        if clean is not _FAILED and (self._removed or clean != value):
            clean = await asyncio.to_thread(self._without_copies, name, value, clean)
        if clean is _FAILED:
            self._blind = True  # What follows may quote it.
            self._content.setdefault("altered", {})[name] = "withheld"
            return sha256(os.urandom(16) + await _encoded(value)).hexdigest()
        return await self._keep(name, value, clean, keep)

    async def _keep(self, name: str, value: Any, clean: Any, keep: bool) -> str:
        """As `_take`, for a value that the hooks have already made `clean`."""
        data = await _encoded(clean)
        if keep:
            if len(data) > self._settings.max_bytes:
                self._content[name] = data[: self._settings.max_bytes].decode(errors="ignore")
                self._content.setdefault("altered", {})[name] = "cut"
            else:
                self._content[name] = clean
                if clean != value:
                    self._content.setdefault("altered", {})[name] = "redacted"
            if name == "arguments":
                state = self._content.get("altered", {}).get(name, "exact")
                text = self._content[name].encode() if state == "cut" else data
                self._fields["kept_digest"] = kept_digest(kept_salt(self._salt), state, text)
        return self._digest(data)

    def _without_copies(self, name: str, value: Any, clean: Any) -> Any:
        """A hook that goes by keys, such as "password", cannot know that value in an argv."""
        self._removed |= set(_texts(value)) - set(_texts(clean))
        if name == "arguments":
            return clean
        if len(self._removed) > _MAX_REMOVED:
            return _FAILED
        forms = {form for text in self._removed for form in (text, *_quoted(text))}
        return _replaced(clean, sorted(forms, key=len, reverse=True))

    async def _redact(self, value: Any) -> Any:
        try:
            return await self._host.redact(value)
        except HookhostError:
            return _FAILED

    def _digest(self, data: bytes) -> str:
        hashed = sha256(self._salt)
        hashed.update(data)
        return hashed.hexdigest()


def _to_json(content: dict[str, Any]) -> str:
    try:
        return orjson.dumps(content).decode()
    except TypeError:  # An integer of over 64 bits.
        return json.dumps(content, separators=(",", ":"))


async def _encoded(value: Any) -> bytes:
    return quickly(value) or await asyncio.to_thread(slowly, value)


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
    elif value != "" and value is not None and not isinstance(value, bool):
        yield str(value)


def _quoted(text: str) -> tuple[str, ...]:
    return repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1]


def _replaced(value: Any, secrets: list[str]) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, secrets) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, secrets) for item in value]
    if isinstance(value, str):
        for secret in secrets:
            value = value.replace(secret, "…")
    return value
