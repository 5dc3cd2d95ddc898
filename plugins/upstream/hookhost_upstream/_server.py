"""Keeps one server running, and its offers in step with what it lists and what is pinned."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from typing import NoReturn

from hookhost import Denied, HookhostError, Host

from . import _adopted
from ._calls import Calls
from ._client import Client
from ._connect import connect
from ._lists import has_any
from ._offers import Offer, Offers
from ._redactor import Redactor
from ._relay import Relay
from ._resources import Resources
from ._settings import Settings
from ._stream import Fault
from ._tokens import TokenFolder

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


class Server:
    """It outlives a reload of the config. Its only tie to the plugins that use it is `users`."""

    def __init__(self, name: str, settings: Settings, host: Host) -> None:
        self.name, self.settings, self.host = name, settings, host
        self.users: list[Callable[[], None]] = []
        """Each is called when the offers have changed."""
        self.state, self.problem = "starting", ""
        self.fault: Fault | None = None
        """Why it is down, if it is."""
        self.client: Client | None = None
        self.newest: Client | None = None
        """The last connection on which the server introduced itself, even if that has ended."""
        self.notes: list[str] = []
        """What is left out, and why."""
        self.redactor, self.calls = Redactor(host, settings), Calls(self)
        self.offers = Offers(name, settings, self.calls.call_tool)
        self.resources = Resources(self)
        self._tokens = TokenFolder(host.data_dir, name, settings.url)
        self._unrecorded = False
        self._off: list[str] = []
        """Of `resources` and `prompts`, those that it has and the config does not offer."""
        self._registered = _adopted.Entry(self)
        # Counts of the changes that were announced, and of those that `offers` reflects.
        self._announced, self._listed = 1, 0
        self._stale, self._progress = asyncio.Event(), asyncio.Event()
        self._may_wake = False
        self._task = asyncio.create_task(self._supervise())

    def possible_tools(self) -> list[str]:
        """Includes past tools, so that a rule which names one does not stop hookhost's start."""
        if self.settings.adopted and not self.problem:  # No rule stops its start anyway.
            return []
        if self.offers.fixed_names is None or self.problem:
            return [f"{self.offers.prefix}*"]
        return sorted({*self.offers.fixed_names, *self.offers.pinned})

    async def started(self) -> None:
        async def listed() -> None:
            await self._catch_up()
            if self.client is not None:
                await self._catch_up()  # Many add tools as soon as they are connected.

        listing, stuck = asyncio.create_task(listed()), False
        due = time.monotonic() + self.settings.start_timeout
        try:
            while (left := due - time.monotonic()) > 0:
                if (await asyncio.wait([listing], timeout=min(left, _POLL_SECONDS)))[0]:
                    return
                # The client gives its roots only once we have answered it.
                if stuck and self.waits_for_roots:
                    return
                stuck = self.waits_for_roots
        finally:
            listing.cancel()
        if self.state == "starting":
            await self._report(
                f"did not start within {self.settings.start_timeout:g} s (start_timeout). Its "
                "tools will appear if it does"
            )

    @property
    def waits_for_roots(self) -> bool:
        return self.state == "starting" and bool(self.newest and self.newest.relay.roots.has_asked)

    async def stop(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])

    async def up_to_date(self) -> None:
        """Wait a moment for a restart or a new list, if one is due. Raises `Denied`."""
        if self._listed >= self._announced and not self._may_wake:
            return
        try:
            async with asyncio.timeout(_CALL_WAITS):
                await self._catch_up()
                if self._may_wake:  # A remote server may be back long before its pause is over.
                    self._may_wake = False
                    self._outdated()
                if self.client is None:
                    await self._catch_up()
        except TimeoutError:
            raise self.unavailable() from None

    async def connection(self) -> Client:
        """Raises `Denied` if the server is down."""
        await self.up_to_date()
        if self.client is None or self.client.stream.ended:
            raise self.unavailable()
        return self.client

    def unavailable(self, fault: Fault | None = None, why: str = "") -> Denied:
        """The refusal of a call that did not run, for this fault or as the server is down."""
        fault = fault or self.fault or Fault("is down")
        who, wait = f"The upstream server {self.name!r}", fault.retry_after
        if why or fault.needs_login:
            advice = f" Try again in {wait:g} s." if wait else ""
            text = f"{who} {why or fault}. The call did not run.{advice}"
        else:
            wait = wait or _RETRY_SECONDS
            text = (
                f"{who} is not ready, so the call was not sent. Try again soon; "
                "`hookhost upstream list` shows why."
            )
        return Denied(text, code="upstream_unavailable", retry_after=wait)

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

    async def _supervise(self) -> None:
        delay = _FIRST_DELAY
        while True:
            made: list[Client] = []
            began, signed_in = time.monotonic(), self._tokens.stamp()
            try:
                await self._follow(await self._open(made))
            except TimeoutError:
                fault = Fault("stopped answering")
            except Fault as error:
                fault = error
            except Exception as error:
                fault = Fault(f"could not be used ({type(error).__name__})")
            finally:
                was_up, self.client = self.client is not None, None
                await asyncio.gather(*(client.close() for client in made))
            self.state, self.fault = "failed", fault
            await self._report(str(fault), made[-1].stream.stderr() if made else "")
            if fault.needs_login:  # Its tools keep their names, so that a call can be told why.
                await self._sync(self.offers.current, record=False)
            if was_up and time.monotonic() - began > _LAST_DELAY:
                delay = _FIRST_DELAY
            if not was_up or delay > _CALL_WAITS / 2:  # The restart is not worth a call's wait.
                self._caught_up(self._announced)
            await self._pause(delay, fault, signed_in)
            delay = min(2 * delay, _LAST_DELAY)

    async def _pause(self, delay: float, fault: Fault, signed_in: int | None) -> None:
        """For a remote server, a call or a new sign-in cuts the pause short."""
        if not self.settings.url:
            return await asyncio.sleep(delay)
        if fault.retry_after:
            await asyncio.sleep(fault.retry_after)
        due = time.monotonic() + (_LAST_DELAY if fault.needs_login else delay)
        self._may_wake = True
        while self._may_wake and time.monotonic() < due and self._tokens.stamp() == signed_in:
            await asyncio.sleep(_FIRST_DELAY)
        self._may_wake = False
        self._outdated()  # Calls wait for the attempt that begins now.
        return None

    async def _open(self, made: list[Client]) -> Client:
        relay = Relay(self.name, self.settings, self.host, self.redactor, self._outdated)
        await relay.roots.keep_earlier_reach(self.host, self.name)
        async with asyncio.timeout(max(_PATIENCE, self.settings.start_timeout)):
            client = self.newest = await connect(self, relay, self._tokens, made)
            relay.roots.server_name = client.info.get("name", "")
            await self.resources.resume(client)
            await self.calls.resume(client)
        off = [k for k in ("resources", "prompts") if not getattr(self.settings, k)]
        off = [kind for kind in off if kind in client.capabilities]
        found = await asyncio.gather(*(has_any(client, kind) for kind in off))
        self._off = [kind for kind, has in zip(off, found, strict=True) if has]
        announced = self._announced
        self._stale.clear()
        await self._take(client)
        self.client, self.state, self.fault = client, "running", None
        await self._registered.update()
        self._caught_up(announced)
        return client

    async def _follow(self, client: Client) -> NoReturn:
        due, free_at, offers = time.monotonic() + _RELIST_SECONDS, 0.0, self.offers
        while not client.stream.ended:
            held = self._unrecorded or not all(map(offers.trusts, offers.current.values()))
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS if held else due - time.monotonic()):
                    await self._stale.wait()
            now = time.monotonic()
            if not self._stale.is_set() and now < due:
                await self._sync(offers.current, record=self._unrecorded)
                await self._registered.update()
                continue
            # A few lists in a row are free. A server that announces without pause must wait.
            free_at = max(free_at + _LIST_INTERVAL, now - 1)
            await asyncio.sleep(free_at - now)
            announced, due = self._announced, now + _RELIST_SECONDS
            self._stale.clear()
            try:
                await self._take(client)
                await self._registered.update()
            except TimeoutError:
                # Some servers do one thing at a time, so silence during a call proves nothing.
                if not client.flights:
                    raise
                due = now
            except Fault as fault:
                if client.stream.ended:
                    break
                await self._report(f"{fault}, so its last list of tools stands")
                due = now + (
                    _RELIST_SECONDS if fault.needs_login else fault.retry_after or _RETRY_SECONDS
                )
            self._caught_up(announced)
        raise Fault(client.stream.ended)

    async def _take(self, client: Client) -> None:
        """List the tools and the prompts, and put them in force."""
        notes = [f"has {kind}, which are offered only with {kind} = true" for kind in self._off]
        offers = await self.offers.fetch(client, _PATIENCE, notes)
        notes = [await self.redactor.clean(note) for note in notes[:_MAX_NOTES]]
        for note in notes:
            if note not in self.notes:
                _log.warning("The upstream server %r %s.", self.name, note)
        self.notes = notes
        await self._sync(offers, record=True)

    async def _sync(self, offers: dict[str, Offer], *, record: bool) -> None:
        before = self.offers.current, self.offers.pinned
        try:
            await self.offers.pin(self.host, offers, record=record)
        except HookhostError as error:
            self._unrecorded = True
            await self._report(f"has tools that wait for the store, which holds the pins: {error}")
        else:
            self._unrecorded = False
            if not offers.keys() <= self.offers.pinned.keys():
                await self._report("has used up its room for pins, so new tools are left out")
            elif record:
                self.problem = ""
        if (self.offers.current, self.offers.pinned) != before or self.client is None:
            for changed in list(self.users):
                changed()

    async def _report(self, what: str, stderr: str = "") -> None:
        problem = await self.redactor.clean(what)
        if stderr.strip():
            problem += (
                f". Its last output: {await self.redactor.clean(stderr.strip(), keep_end=True)}"
            )
        if problem != self.problem:
            self.problem = problem
            _log.warning("The upstream server %r %s.", self.name, problem)
            await self._registered.update()
