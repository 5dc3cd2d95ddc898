"""What one server lists (tools, prompts and instructions), and how that stands with its pins."""

import asyncio
import functools
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, Literal

import attrs
import mcp_types as types

from hookhost import Call, Host, Result, Transaction

from . import _equivalence, _pins
from ._client import Client
from ._lists import read_list
from ._settings import Settings
from ._stream import Fault
from ._tools import ServerTool, offered_name, without_our_meta

MAX_DEFINITION = 2**18
_log = logging.getLogger("hookhost.upstream")

Kind = Literal["tool", "prompt", "instructions"]
Forward = Callable[["Offer", dict[str, Any], Call], Awaitable[Result]]


@attrs.define(eq=False)
class Offer:
    """One version of one definition."""

    kind: Kind
    name: str
    """As clients know it."""
    definition: dict[str, Any]
    text: str
    tool: ServerTool | None = None
    digest: str = attrs.Factory(lambda self: _pins.digest(self.text), takes_self=True)
    same_as: dict[str, bool] = attrs.Factory(dict)
    """For each other digest that it has been compared with: whether the two mean the same."""

    @property
    def own_name(self) -> str:
        return str(self.definition["name"])


def label(kind: Kind, name: str) -> str:
    """The name of its pin."""
    return name if kind == "tool" else f"{kind} {name}"


def _canonical(definition: dict[str, Any]) -> str:
    try:
        text = json.dumps(definition, sort_keys=True)
    except RecursionError:
        raise Fault("its definition is nested too deeply") from None
    if len(text) > MAX_DEFINITION:
        raise Fault(f"its definition is over {MAX_DEFINITION >> 10} KiB")
    return text


class Offers:
    def __init__(self, server: str, settings: Settings, forward: Forward) -> None:
        self._server, self._settings, self._forward = server, settings, forward
        self.key, self.prefix = settings.key(server), settings.prefix_of(server)
        self.current: dict[str, Offer] = {}
        """By label."""
        self.pinned: dict[str, str] = {}
        self.fixed_names: set[str] | None = None
        """All its tools, if it has said that there will be no others."""

    def of(self, kind: Kind) -> list[Offer]:
        return [offer for offer in self.current.values() if offer.kind == kind]

    def trusts(self, offer: Offer) -> bool:
        return _matches(offer, self.pinned.get(label(offer.kind, offer.name)))

    def has_changed(self, offer: Offer) -> bool:
        return label(offer.kind, offer.name) in self.pinned and not self.trusts(offer)

    def offered(self, name: str) -> str:
        return name if self._settings.adopted else offered_name(self.prefix, name)

    async def fetch(self, client: Client, seconds: float, notes: list[str]) -> dict[str, Offer]:
        """What the server lists now. What is left out is added to `notes`. Raises `Fault`."""
        settings, declared = self._settings, client.capabilities.get("tools")
        tools: list[Any] = []
        cut_short = ""
        if declared is not None:
            tools, cut_short = await read_list(client, "tools/list", seconds)
        notes += [f"{cut_short}, so some tools may be missing"] if cut_short else []
        names = [tool["name"] for tool in _named(tools)]
        notes += [f"has no tool that matches {glob!r}" for glob in settings.unmatched(names)]
        may_grow = cut_short or declared is None or declared.get("listChanged")
        self.fixed_names = None if may_grow else set(map(self.offered, names))
        offers = await self._read("tool", tools, notes)
        if settings.prompts and "prompts" in client.capabilities:
            try:
                prompts, cut_short = await read_list(client, "prompts/list", seconds)
            except Fault as fault:
                prompts, cut_short = [], str(fault)
            notes += [f"{cut_short}, so some prompts may be missing"] if cut_short else []
            offers |= await self._read("prompt", prompts, notes)
        if client.instructions:
            text = {"name": "instructions", "text": client.instructions}
            offers |= await self._read("instructions", [text], notes)
        return offers

    async def _read(self, kind: Kind, definitions: list[Any], notes: list[str]) -> dict[str, Offer]:
        if len(named := _named(definitions)) < len(definitions):
            notes.append(f"lists a {kind} without a name, which is left out")
        offers: dict[str, Offer] = {}
        # Of `a_b` and `a.b`, the one that needs no mapping keeps the name.
        for given in sorted(named, key=lambda d: not self.offered(d["name"]).endswith(d["name"])):
            if kind == "tool" and not self._settings.selects(given["name"]):
                continue
            name = f"of {self._server}" if kind == "instructions" else self.offered(given["name"])
            try:
                if (key := label(kind, name)) in offers:
                    raise Fault(f"another of its {kind}s is already offered as {name}")
                known, text = self.current.get(key), _canonical(given)
                if known is None or known.text != text:
                    known = self._make(Offer(kind, name, without_our_meta(given), text))
                    await asyncio.sleep(0)  # Compiling many schemas must not hold up calls.
                offers[key] = known
                if known.tool and known.tool.flaws:
                    parts = ", ".join(known.tool.flaws[:5])
                    notes.append(f"lists {name} with flaws. These parts are not used: {parts}")
            except Fault as fault:
                notes.append(f"lists {key}, which is left out: {fault}")
        return offers

    def _make(self, offer: Offer) -> Offer:
        if offer.kind == "tool":
            send = functools.partial(self._forward, offer)
            offer.tool = ServerTool(offer.name, offer.definition, self._settings, send)
        elif offer.kind == "prompt":
            try:
                types.Prompt.model_validate(offer.definition, by_name=False, strict=True)
            except ValueError:
                raise Fault("its definition is malformed") from None
        return offer

    async def pin(self, host: Host, offers: dict[str, Offer], *, record: bool) -> None:
        """Compare with the pins, and put the offers in force. Raises `HookhostError`.

        Without the store, only what matched its pin before is served.
        """
        pinned, store, audit = self.pinned, host.store, host.plugins.get("audit")
        try:
            pinned = await store.read(lambda t: self._compare(t, offers, audit))
            unsure = {n: o.text for n, o in offers.items() if not _matches(o, pinned.get(n))}
            if record and (
                unsure or await store.read(lambda t: _pins.lack_a_record(t, self.key, audit))
            ):
                flawed = [name for name, o in offers.items() if o.tool and o.tool.flaws]
                pinned = await store.write(
                    lambda t: _pins.record(t, self.key, unsure, flawed, audit)
                )
        finally:
            reported = [offer for offer in self.current.values() if not self.trusts(offer)]
            self.current, self.pinned = offers, pinned
            for name, offer in offers.items():
                if self.has_changed(offer) and offer not in reported:
                    _log.warning(
                        "The %s has changed and is held back. To see how, run "
                        "`hookhost upstream list`.",
                        f"tool {name}" if offer.tool else f"text of the {name}",
                    )

    def _compare(
        self, transaction: Transaction, offers: dict[str, Offer], audit: Any
    ) -> dict[str, str]:
        """Where the digests differ, the texts decide: they may still mean the same."""
        pinned = _pins.digests(transaction, self.key, audit)
        for name, offer in offers.items():
            if (pin := pinned.get(name, offer.digest)) != offer.digest and pin not in offer.same_as:
                text = _pins.definition(transaction, self.key, name, pin)
                is_real = pin not in _pins.STAND_INS and _pins.digest(text) == pin
                unpinned = self._settings.unpinned if is_real else ()
                offer.same_as[pin] = _equivalence.same(text, offer.text, unpinned)
        return pinned


def _named(definitions: list[Any]) -> list[dict[str, Any]]:
    return [d for d in definitions if isinstance(d, dict) and isinstance(d.get("name"), str)]


def _matches(offer: Offer, pin: str | None) -> bool:
    return pin is not None and (pin == offer.digest or offer.same_as.get(pin, False))
