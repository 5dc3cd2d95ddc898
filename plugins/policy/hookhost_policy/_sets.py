"""The sets of policies that a call must pass: the site's, and the user's."""

import asyncio
import contextlib
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs

from hookhost import HookhostError, Host, Site

from ._request import Decision, Request
from ._settings import NO_FILES, Settings, follow

if TYPE_CHECKING:
    from ._decide import Policies
    from ._files import Files

NOTE = "policy"
SITE_NOTES = ("site_policy", "site_policy_2")
_DEFAULT_ACTOR = "mcp-user"
_PART = 2**17
"""Characters of text in one record, which stay under its 1 MiB however they are escaped."""
VERDICTS = ("allow", "approval", "deny")
_log = logging.getLogger("hookhost.policy")
Identity = tuple[str, tuple[str, ...]]


class PolicySet:
    """One `[policy]` table, with the policies that its files hold now."""

    def __init__(self, host: Host, settings: Settings, note: str, site: Path | None = None) -> None:
        self.settings, self.note, self.site, self._host = settings, note, site, host
        self.enforced = settings.mode == "enforce"
        self.valid: Policies | None = None
        """The latest policies that passed every check."""
        self.on_edit: Callable[[], object] = lambda: None
        self.recorded: Policies | None = None
        self._fault = ""
        self._warned: set[str] = set()
        self._local = host.actor, host.groups
        self._as_written = _identity_for(host, site)

    @functools.cached_property
    def files(self) -> "Files":
        return follow(self.settings)

    def current(self) -> "Policies":
        """Raises `HookhostError` for as long as the files would stop a start."""
        try:
            if (policies := self.files.current()) is not self.valid:
                self._admit(policies)
        except HookhostError as error:
            fault = f"In the site config {self.site}: {error}" if self.site else str(error)
            if self.valid and self._fault != fault:
                _log.warning("%s", fault)
            self._fault = fault
            raise HookhostError(fault) from None
        self._fault = ""
        return policies

    def latest_valid(self) -> "Policies":
        """A broken edit shows nothing that was hidden. `check_call` reports it."""
        try:
            return self.current()
        except HookhostError:
            assert self.valid
            return self.valid

    def _admit(self, policies: "Policies") -> None:
        if before := self.valid:
            # A tool that has gone since the start is not the fault of this edit.
            self.check_tools(policies, accepted=before.tools)
        if policies.needs_effects:
            self._host.enable("effects")
        self.valid, self._warned = policies, set()
        if before:
            self.warn(policies, validate=True)
            if policies.digest != before.digest:
                self.on_edit()

    def check_tools(self, policies: "Policies", accepted: frozenset[str] = frozenset()) -> None:
        """A site's rules are for many people, and nobody has every tool."""
        if not (self.site or all(map(self._host.may_have_tool, policies.tools - accepted))):
            from ._validate import unknown_tools

            found = (
                s.about(flaw) for s in policies.statements for flaw in unknown_tools(s, self._host)
            )
            raise HookhostError(" ".join(found))

    def warn(self, policies: "Policies", *, validate: bool) -> None:
        # The author of a pack has validated it, and that would slow every start.
        own = [s for s in policies.statements if not s.source.pack]
        found = [(s, flaw) for s in policies.statements for flaw in s.flaws]
        if validate and any(s.tree["conditions"] or (self.site and s.tools) for s in own):
            from . import _validate

            flaws = _validate.validate(own, self._host, of_a_site=bool(self.site))
            found += [pair for pair in flaws if pair[1].level != "note"]
        texts = [s.about(flaw) for s, flaw in found] + policies.widening()
        for text in dict.fromkeys(texts):
            if text not in self._warned:
                self._warned.add(text)
                _log.warning("%s", text)

    def identities(self, actor: str, groups: tuple[str, ...]) -> tuple[Identity, ...]:
        """Whom a caller is judged as. A name that the user chose gains nothing from a site."""
        if self._as_written is None or (actor, groups) != self._local:
            return ((actor, groups),)
        return (actor, groups), self._as_written

    async def decide(self, policies: "Policies", request: Request) -> Decision:
        decision = await self._decide(policies, request)
        if self._as_written is not None:
            for actor, groups in self.identities(request.actor, request.groups)[1:]:
                other = await self._decide(policies, request._replace(actor=actor, groups=groups))
                reasons = tuple(dict.fromkeys(decision.reasons + other.reasons))
                decision = max(decision, other, key=severity)._replace(reasons=reasons)
        if self.site and decision.verdict == "deny":
            return decision._replace(message=f"The site's policy refuses this. {decision.message}")
        return decision

    async def _decide(self, policies: "Policies", request: Request) -> Decision:
        if policies.needs_effects and request.marks is None:
            return Decision("deny", (), "The policies changed during this call. Make it again.")
        if policies.names_effects and policies.on_effects.may_take_long(request.effects):
            inside = self._host.plugins["effects"].inside
            return await asyncio.to_thread(policies.decide, request, inside)
        return policies.decide(request)

    async def record(self, policies: "Policies") -> None:
        """Have the text on record, before a call's note names its digest."""
        if not hasattr(audit := self._host.plugins.get("audit", ()), "record_change"):
            return
        config, text = self.site or self._host.config_path, policies.text
        about = {"digest": policies.digest, "set": self.note, "mode": self.settings.mode}
        parts = [text[start : start + _PART] for start in range(0, len(text) or 1, _PART)]
        records: list[dict[str, Any]] = [
            about | {"text": part} | ({"part": n, "parts": len(parts)} if parts[1:] else {})
            for n, part in enumerate(parts)
        ]
        files = dict.fromkeys([*(Path(s.source.path) for s in policies.statements), config])
        source = str(config or "a config given in code")
        change = "policy.changed", source, list(filter(None, files)), records
        await self._host.store.write(lambda transaction: audit.record_change(transaction, *change))
        self.recorded = policies


def severity(decision: Decision) -> int:
    return VERDICTS.index(decision.verdict)


def _identity_for(host: Host, path: Path | None) -> Identity | None:
    """Who the host's own caller is by the file that a set comes from, if that is somebody else."""
    if (site := host.site) is None:
        return None
    actor, groups = host.actor, host.groups
    if path is None:  # The user's rules about a name or group that the site took away still hold.
        actor = site.read("host.actor", str | None, None) or actor
        actor = actor if site.file_of("host.actor") else host.actor
        groups = site.read("host.groups", tuple[str, ...] | None, None) or groups
    elif not site.opens("host.actor") and site.file_of("host.actor") not in _down_to(site, path):
        actor = _DEFAULT_ACTOR
    return None if (actor, groups) == (host.actor, host.groups) else (actor, groups)


def _down_to(site: Site, path: Path) -> tuple[Path, ...]:
    return site.paths[: site.paths.index(path) + 1]


def site_sets(host: Host) -> list[PolicySet]:
    found: list[PolicySet] = []
    for path in host.site.paths if host.site else ():
        if host.site and (settings := host.site.read("policy", Settings | None, path)):
            if settings.is_empty:
                raise HookhostError(f"{path}: {NO_FILES}")
            found.append(PolicySet(host, settings, SITE_NOTES[len(found)], path))
    return found


def sets_of(host: Host, own: Settings) -> list[PolicySet]:
    """The site's sets, and then the user's if they have one."""
    sets = site_sets(host)
    if sets and host.site:
        if own.is_empty and own.mode == "shadow" and any(each.enforced for each in sets):
            host.site.ignore("policy.mode")
        if own.disable and not host.dev:
            own = _without_the_sites_ids(host.site, own, sets)
        if own.is_empty:
            return sets
    if own.is_empty:
        raise HookhostError(f"{host.config_path or 'config'}: {NO_FILES}")
    return [*sets, PolicySet(host, own, NOTE)]


def _without_the_sites_ids(site: Site, own: Settings, sets: list[PolicySet]) -> Settings:
    """An id in `disable` counts only in the user's own set, which may have the same pack."""
    theirs = {s.name for each in sets for s in each.files.current().statements}
    if own.is_empty or theirs.intersection(own.disable):
        site.ignore("policy.disable")
    return attrs.evolve(own, disable=tuple(known_ids(own, but=theirs)))


def known_ids(settings: Settings, but: set[str] | None = None) -> list[str]:
    """`disable` without the ids, of `but` or of all, that none of these policies has."""
    if settings.is_empty:
        return []
    sources = follow(settings).sources()
    from ._parse import parse

    with contextlib.suppress(HookhostError):  # Loading them reports it.
        names = {statement.name for source in sources for statement in parse(source)}
        return [n for n in settings.disable if n in names or (but is not None and n not in but)]
    return list(settings.disable)
