"""What the agent is told about a request."""

from typing import Any

from hookhost import Denied, Host

from ._request import Request
from ._terminal import terminal_command


def instructions(host: Host, request: Request) -> str:
    if host.store.in_memory:
        return "The store is in memory, so only a client that can ask the person will do."
    who = "the person" if request.self_approval else "somebody other than the requester"
    if request.approvers:
        who += f" (a member of {' or '.join(request.approvers)})"
    lasting = " (with --remember, their yes lasts for this session)" if request.offer else ""
    url = link(host, request)
    if url and request.account is None:  # A caller from elsewhere has no use for our shell.
        return f"Ask {who} to decide it in the console before {request.deadline}:\n{url}"
    page = f"A person can decide it in the console, at {url}\n" if url else ""
    return (
        f"{page}Ask {who} to run this in their own terminal before {request.deadline}{lasting}, "
        f"and do not run it yourself:\n{terminal_command(host, 'approve', request.id)}"
    )


def link(host: Host, request: Request) -> str | None:
    console: Any = host.plugins.get("console")  # It may be a namesake of ours.
    return console.link(request.id) if hasattr(console, "link") else None


def waits(host: Host, request: Request, *, declined: bool) -> Denied:
    why = "".join(f" Reason: {reason}" for reason in request.reasons)
    if declined:
        why += "\nThe client declined, perhaps without asking. If the person said no, stop here."
    return Denied(
        f"A person must approve this call, which has not run. It waits as request "
        f"{request.id}; repeat it unchanged once it is approved.{why}\n"
        f"{instructions(host, request)}",
        code="approval_required",
    )


def question_for_client(host: Host, request: Request) -> str:
    """The client shows the arguments itself. With nobody there, it shows this to the model."""
    reasons = "".join(request.reasons)
    news = [e for e in request.effects if not e.startswith("run ") and f"({e})" not in reasons]
    return "\n".join(
        [
            "hookhost: a person must approve this call.",
            *(f"Reason: {reason}" for reason in request.reasons),
            *(f"Effect: {effect}" for effect in news),
            f"If nobody can answer here, the call waits. {instructions(host, request)}",
        ]
    )


def vetoed(request: Request) -> Denied:
    why = f"\nTheir reason: {request.veto_reason}" if request.veto_reason else ""
    return Denied(f"{request.decided_by} vetoed this call. Do not repeat it unasked.{why}")


def gone(request_id: str) -> Denied:
    return Denied(
        f"Request {request_id} has expired, or another call has used its approval. This call did "
        "not run. Repeat it to ask anew.",
        code="approval_required",
    )
