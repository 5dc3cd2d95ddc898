"""Turns a call into a request: what the person will be shown, and what ties it to that call."""

import asyncio
import functools
from collections.abc import Collection, Mapping
from typing import Any, Literal

import attrs

from hookhost import Call, Denied, Host
from hookhost_audit import terminal_account

from ._book import HeldCall
from ._remember import exact_effects, offer_for, placed
from ._request import Request, digest
from ._settings import Settings
from ._show import MAX_ARGUMENTS, fit, lay_out, list_effects

_MAX_REASONS, _REASON_ROOM = 32, 2000
_account = functools.cache(lambda: terminal_account()[0])


async def draft_of(
    host: Host,
    settings: Settings,
    call: Call,
    kind: Literal["call", "review"],
    arguments: Mapping[str, Any],
) -> Request:
    """The request, with no deadline yet."""
    if len(arguments) > MAX_ARGUMENTS:
        raise Denied(
            f"A person must approve this call, and cannot be shown more than {MAX_ARGUMENTS} "
            "arguments. Send fewer."
        )
    if len(call.approval_reasons) > _MAX_REASONS:
        raise Denied(f"A person cannot be shown more than {_MAX_REASONS} reasons to approve.")
    is_call, clean = kind == "call", await host.redact(arguments)
    reasons, effects = [], []
    if is_call:
        reasons = [fit(reason, _REASON_ROOM) for reason in await host.redact(call.approval_reasons)]
    if is_call and call.effects:
        targets = await host.redact([placed(effect, call) for effect in call.effects])
        effects = list_effects([effect.kind for effect in call.effects], targets, clean, arguments)
    # A terminal cannot show what a sensitive call would do, so no yes there may outlast it.
    may_remember = is_call and settings.remembers(call) and not call.sensitive
    return Request(
        id=call.id,
        kind=kind,
        state="pending",
        actor=call.actor,
        account=await asyncio.to_thread(_account) if call.actor == host.actor else None,
        tool=call.tool,
        arguments=await host.redact(await asyncio.to_thread(lay_out, clean)),
        reasons=reasons,
        effects=effects or (),
        offer=offer_for(call, settings, reasons) if may_remember else None,
        approvers=settings.approvers,
        self_approval=settings.self_approval,
        deadline="",
    )


async def held_call(
    host: Host, settings: Settings, call: Call, incidental: Collection[str]
) -> tuple[HeldCall, Request]:
    """The call as it is stored, and as its own client may be shown it."""
    draft = await draft_of(host, settings, call, "call", call.arguments)
    key = _call_digest(call, draft, incidental)
    if call.sensitive:
        return HeldCall(call, attrs.evolve(draft, arguments=None, effects=()), key, None), draft
    lines = draft.arguments
    # Blocks and diffs are new, so lay those out again as the first release did.
    if not all(" = " in line and line[0] not in "|+-" for line in lines or ()):
        clean = await host.redact(call.arguments)
        lines = await host.redact(await asyncio.to_thread(lay_out, clean, blocks=False))
    return HeldCall(call, draft, key, lines), draft


def _call_digest(call: Call, draft: Request, incidental: Collection[str]) -> str:
    """Equal for a call and its repeat."""
    # With the rules, so that a request made under a laxer config is not taken for ours.
    rules = sorted(draft.approvers), draft.self_approval
    # Two reasons can read alike once they are redacted or cut, so those count in full.
    unseen = sorted(set(call.approval_reasons) - set(draft.reasons))
    # The same words can mean other files in another folder, or once a link has changed.
    effects = exact_effects(call, call.effects)
    arguments = {name: value for name, value in call.arguments.items() if name not in incidental}
    return digest(call.actor, call.tool, arguments, rules, *unseen, *effects)
