"""Keeps one server running, and its tools in step with what it lists and what is pinned."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import Any, NoReturn

from hookhost import Call, Denied, HookhostError, Host, Result, ToolError, printable

from . import _pins
from ._client import Client
from ._offers import Offer, canonical
from ._settings import Settings
from ._stream import Fault, Stream
from ._tools import offered_name, read_result

_log = logging.getLogger("hookhost.upstream")

_PATIENCE = 60.0
"""For a start or a list. `start_timeout` only ends the wait: `npx` may still be downloading."""
_RELIST_SECONDS = 60.0
_RETRY_SECONDS = 5.0
_POLL_SECONDS = 0.5
_LIST_INTERVAL = 0.25
_FIRST_DELAY, _LAST_DELAY = 0.25, 60.0
_CALL_WAITS = 5.0
_MAX_NOTES = 50
_MAX_COMPLAINT = 2000


class Server:
    def __init__(
        self, name: str, settings: Settings, prefix: str, host: Host, publish: Callable[[], None]
    ) -> None:
        self.name, self.settings, self.prefix = name, settings, prefix
        self.key = settings.key(name)
        self.state = "starting"
        self.client: Client | None = None
        self.offers: dict[str, Offer] = {}
        self.problem = ""
        self.notes: list[str] = []
        """What is left out, and why."""
        self._host, self._publish = host, publish
        self._pinned: dict[str, str] = {}
        self._fixed_names: set[str] | None = None
        self._unrecorded = False
        self._secrets = settings.secrets(host.config_variables)
        # Counts of the changes that were announced, and of those that `offers` reflects.
        self._announced, self._listed = 1, 0
        self._stale, self._progress = asyncio.Event(), asyncio.Event()
        self._task = asyncio.create_task(self._supervise())

    def trusts(self, offer: Offer) -> bool:
        return self._pinned.get(offer.name) == offer.digest

    def may_have(self, name: str) -> bool:
        return self._pinned.get(name) != _pins.TAKEN

    def possible_tools(self) -> list[str]:
        """With all that it ever had, so that being down or dropping a tool stops no start."""
        if self._fixed_names is None or self.problem:
            return [f"{self.prefix}*"]
        return sorted({*self._fixed_names, *self._pinned})

    async def started(self) -> None:
        try:
            async with asyncio.timeout(self.settings.start_timeout):
                await self._catch_up()
                if self.client is not None:
                    await self._catch_up()  # Many add tools as soon as they are connected.
        except TimeoutError:
            if self.state == "starting":
                await self._report(
                    f"did not start within {self.settings.start_timeout:g} s (start_timeout). Its "
                    "tools will appear if it does"
                )

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def admit(self, name: str) -> None:
        """Raise `Denied` unless a call of this tool may be sent."""
        if self._listed < self._announced:
            try:
                async with asyncio.timeout(_CALL_WAITS):
                    await self._catch_up()
            except TimeoutError:
                raise self._unavailable() from None
        self._check(self.offers.get(name))

    def _check(self, offer: Offer | None) -> Client:
        if offer is not None and self._pinned.get(offer.name, offer.digest) != offer.digest:
            raise Denied(
                f"The upstream server {self.name!r} has changed the definition of {offer.name}. "
                f"A person must see the difference and run `hookhost upstream accept {self.name}`.",
                code="tool_changed",
            )
        if offer is None or self.offers.get(offer.name) is not offer:
            raise Denied("The tool changed during the call. List the tools.", code="tool_changed")
        if self.client is None or self.client.stream.ended or not self.trusts(offer):
            raise self._unavailable()
        return self.client

    def _unavailable(self) -> Denied:
        return Denied(
            f"The upstream server {self.name!r} is not ready, so the call was not sent. Try again "
            "soon; `hookhost upstream list` shows why.",
            code="upstream_unavailable",
            retry_after=_RETRY_SECONDS,
        )

    async def _forward(self, offer: Offer, arguments: dict[str, Any], call: Call) -> Result:
        await self.admit(offer.name)  # The store's commit lies between the last hook and here.
        client = self._check(offer)
        try:
            result = read_result(
                await client.call(offer.own_name, offer.tool.mirrored, arguments, call)
            )
        except Fault as fault:
            raise ToolError(
                f"The upstream server {self.name!r} {await self._clean(str(fault))}. The call may "
                "have had an effect, and was not sent again.",
                code="upstream_error",
            ) from None
        if result.is_error and self._secrets:
            return Result.from_json(self._hide(result.to_json()))
        return result

    def _outdated(self) -> None:
        """Have the tools listed again, and hold calls back until they are."""
        self._announced += 1
        self._stale.set()

    async def _catch_up(self) -> None:
        wanted = self._announced
        while self._listed < wanted:
            await self._progress.wait()

    def _caught_up(self, announced: int) -> None:
        self._listed = announced
        self._progress.set()
        self._progress.clear()

    def _connect(self) -> Client:
        stream: Stream
        if self.settings.url:
            from ._http import Remote

            stream = Remote(self.settings, self._outdated)
        else:
            from ._stdio import Child

            stream = Child(self.name, self.settings, self._host, self._outdated)
        return Client(self.name, stream, self._outdated)

    async def _supervise(self) -> None:
        delay = _FIRST_DELAY
        while True:
            client, began = self._connect(), time.monotonic()
            try:
                await self._open(client)
                await self._follow(client)
            except TimeoutError:
                why = "stopped answering"
            except Fault as fault:
                why = str(fault)
            except Exception as error:
                why = f"could not be used ({type(error).__name__})"
            finally:
                was_up, self.client = self.client is not None, None
                await client.close()
            self.state = "failed"
            await self._report(why, client.stream.last_words())
            if was_up and time.monotonic() - began > _LAST_DELAY:
                delay = _FIRST_DELAY
            if not was_up or delay > _CALL_WAITS / 2:  # The restart is not worth a call's wait.
                self._caught_up(self._announced)
            await asyncio.sleep(delay)
            delay = min(2 * delay, _LAST_DELAY)

    async def _open(self, client: Client) -> None:
        # Old stdio servers crash or fall silent at a request that comes before the handshake.
        usual = ("modern", "handshake") if self.settings.url else ("handshake", "modern")
        eras = usual if self.settings.protocol == "auto" else (self.settings.protocol,)
        async with asyncio.timeout(max(_PATIENCE, self.settings.start_timeout)):
            await client.open(eras)
        announced = self._announced
        self._stale.clear()
        await self._take(client, *await client.list_tools(_PATIENCE))
        self.client, self.state = client, "running"
        self._caught_up(announced)

    async def _follow(self, client: Client) -> NoReturn:
        due, free_at = time.monotonic() + _RELIST_SECONDS, 0.0
        while not client.stream.ended:
            held = self._unrecorded or not all(map(self.trusts, self.offers.values()))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if held else due - time.monotonic()):
                    await self._stale.wait()
            now = time.monotonic()
            if not self._stale.is_set() and now < due:
                await self._sync(self.offers, record=self._unrecorded)
                continue
            # A few lists in a row are free. A server that announces without pause must wait.
            free_at = max(free_at + _LIST_INTERVAL, now - 1)
            await asyncio.sleep(free_at - now)
            announced, due = self._announced, now + _RELIST_SECONDS
            self._stale.clear()
            try:
                await self._take(client, *await client.list_tools(_PATIENCE))
            except TimeoutError:
                # Some servers do one thing at a time, so silence during a call proves nothing.
                if not client.flights:
                    raise
                due = now
            except Fault as fault:
                if client.stream.ended:
                    break
                await self._report(f"{fault}, so its last list of tools stands")
                due = now + _RETRY_SECONDS
            self._caught_up(announced)
        raise Fault(client.stream.ended)

    async def _take(self, client: Client, definitions: list[Any], cut_short: str) -> None:
        notes = [f"{cut_short}, so some tools may be missing"] if cut_short else []
        if client.others:
            notes.append(f"has {' and '.join(client.others)}, which hookhost does not offer")
        named = [d for d in definitions if isinstance(d, dict) and isinstance(d.get("name"), str)]
        if len(named) < len(definitions):
            notes.append("lists a tool without a name, which is left out")
        names = [definition["name"] for definition in named]
        notes += [f"has no tool that matches {glob!r}" for glob in self.settings.unmatched(names)]
        tools = client.capabilities.tools
        may_grow = cut_short or tools is None or tools.list_changed
        self._fixed_names = None if may_grow else set(map(self._offered, names))
        offers: dict[str, Offer] = {}
        # Of `a_b` and `a.b`, the one that needs no mapping keeps the name.
        for definition in sorted(
            named, key=lambda d: not self._offered(d["name"]).endswith(d["name"])
        ):
            if not self.settings.selects(definition["name"]):
                continue
            name = self._offered(definition["name"])
            try:
                if name in offers:
                    raise Fault(f"another of its tools is already offered as {name}")
                known = self.offers.get(name)
                if known is None or known.text != canonical(definition):
                    known = Offer(name, definition, self.settings, self._forward)
                    await asyncio.sleep(0)  # Compiling many schemas must not hold up calls.
                offers[name] = known
            except Fault as fault:
                notes.append(f"lists {name}, which is left out: {fault}")
        notes = [await self._clean(note) for note in notes[:_MAX_NOTES]]
        for note in notes:
            if note not in self.notes:
                _log.warning("The upstream server %r %s.", self.name, note)
        self.notes = notes
        await self._sync(offers, record=True)

    def _offered(self, name: str) -> str:
        return name if self.settings.adopted else offered_name(self.prefix, name)

    async def _sync(self, offers: dict[str, Offer], *, record: bool) -> None:
        """Compare with the pins. Without the store, only what matched its pin before is served."""
        store, pinned = self._host.store, self._pinned
        try:
            pinned = await store.read(lambda transaction: _pins.digests(transaction, self.key))
            unsure = {n: o.text for n, o in offers.items() if pinned.get(n) != o.digest}
            if record and unsure:
                pinned = await store.write(lambda t: _pins.record(t, self.key, unsure))
        except HookhostError as error:
            self._unrecorded = True
            await self._report(f"has tools that wait for the store, which holds the pins: {error}")
        else:
            self._unrecorded = False
            if not offers.keys() <= pinned.keys():
                await self._report("has used up its room for pins, so new tools are left out")
            elif record:
                self.problem = ""
        if offers != self.offers or pinned != self._pinned:
            for name, offer in offers.items():
                reported = self.offers.get(name) is offer and not self.trusts(offer)
                if pinned.get(name, offer.digest) != offer.digest and not reported:
                    _log.warning(
                        "The tool %s has changed and is held back. To see how, run "
                        "`hookhost upstream list`.",
                        name,
                    )
            self.offers, self._pinned = offers, pinned
            self._publish()

    async def _report(self, what: str, stderr: str = "") -> None:
        problem = await self._clean(what)
        if stderr.strip():
            problem += f". Its last output: {await self._clean(stderr.strip(), keep_end=True)}"
        if problem != self.problem:
            self.problem = problem
            _log.warning("The upstream server %r %s.", self.name, problem)

    async def _clean(self, text: str, *, keep_end: bool = False) -> str:
        """Make the server's words fit to show. Cutting comes last, or a secret could be halved."""
        try:
            text = await self._host.redact(self._hide(text))
        except HookhostError:
            return "had a fault, whose text is withheld because a redact hook failed"
        if len(text) > _MAX_COMPLAINT:
            text = f"…{text[-_MAX_COMPLAINT:]}" if keep_end else f"{text[:_MAX_COMPLAINT]}…"
        return printable(text.rstrip("."))

    def _hide(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: v if k == "type" else self._hide(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self._hide(item) for item in value]
        if isinstance(value, str):
            for secret in self._secrets:
                value = value.replace(secret, "[secret]")
        return value
