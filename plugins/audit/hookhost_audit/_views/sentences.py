"""Records that are not calls, each in a sentence. The record's actor is who did it."""

from collections.abc import Callable
from typing import Any

from .._read import Record

_Data = dict[str, Any]


def _scope(data: _Data) -> str:
    actor, tool = data["actor"] and f" of {data['actor']}", data["tool"] and f" to {data['tool']}"
    return f"calls{actor or ''}{tool or ''}" if actor or tool else "all calls"


def _request(data: _Data) -> str:
    if data.get("kind") == "review":
        return f"the review of {data['requester']}"
    return f"{data['tool']} for {data['requester']}"


def _token(data: _Data) -> str:
    return f"the {data['kind']} token {data['id']} of {data['actor']}"


def _digest(digest: str) -> str:
    return digest.removeprefix("sha256:")[:12]


def _policy(data: _Data) -> str:
    whose = "the site's" if str(data.get("set")).startswith("site") else "the"
    part = f" (part {data['part'] + 1} of {data['parts']})" if "parts" in data else ""
    mode = ", in shadow mode" * (data.get("mode") == "shadow")
    return f"{whose} policy is now {_digest(data['digest'])}{mode}{part}"


def _prune(data: _Data) -> str:
    which = f"from before {data['older_than']}" if "older_than" in data else "chosen by mention"
    return f"dropped the content of {data['count']:,} records {which}"


def _key(data: _Data) -> str:
    label = "+".join(data["key"].split("+")[:2])
    return f"{'handed the log to' if 'handover' in data else 'the log begins with'} the key {label}"


_SENTENCES: dict[str, Callable[[_Data], str]] = {
    "approval.requested": lambda d: f"asked for approval of {_request(d)}",
    "approval.approved": lambda d: (
        f"approved {_request(d)}" + ", for the session" * ("remembered" in d)
    ),
    "approval.vetoed": lambda d: f"vetoed {_request(d)}",
    "approval.used": lambda d: f"used the approval of {_request(d)}",
    "approval.withdrawn": lambda d: f"withdrew the remembered approval of {_request(d)}",
    "approval.discarded": lambda d: f"discarded request {d['request'][-8:]}: {d['cause']}",
    "config.changed": lambda d: f"the config is now {_digest(d['digest'])}",
    "config.reloaded": lambda d: f"took up an edit of {', '.join(d['changed']) or 'the config'}",
    "consent.granted": lambda d: f"granted {d['grantee_id']} consent about {d['subject_id']}",
    "consent.revoked": lambda d: f"revoked the consent {d['grant_id']} about {d['subject_id']}",
    "console.signed_in": lambda d: f"{d['actor']} signed in to the console",
    "console.signed_out": lambda d: f"{d['actor']} signed out of the console",
    "content.exported": lambda d: f"exported the content of {d['calls']:,} calls, by mention",
    "erasure.complete": lambda d: f"erased {d['entries']:,} entries about {d['subject_id']}",
    "export.complete": lambda d: f"exported {d['entries']:,} entries about {d['subject_id']}",
    "freeze.lifted": lambda d: f"lifted the freeze of {_scope(d)}",
    "freeze.set": lambda d: f"froze {_scope(d)}" + (f": {d['reason']}" if d["reason"] else ""),
    "key": _key,
    "log.exported": lambda d: "exported a bundle of records",
    "log.indexed": lambda d: f"indexed the records before {d['end']:,} by type",
    "policy.changed": _policy,
    "prune": _prune,
    "restore": lambda d: f"went on from a copy of the log that had {d['size']:,} records",
    "site.ignored": lambda d: str(d["why"]),
    "token.created": lambda d: f"made {_token(d)}",
    "token.revoked": lambda d: f"revoked {_token(d)}",
    "upstream.accepted": lambda d: f"accepted a change of {', '.join(d['pins'])} of {d['server']}",
    "upstream.pinned": lambda d: f"pinned {len(d['pins']):,} definition(s) of {d['server']}",
    "upstream.signed_in": lambda d: f"signed in to the server {d['server']}, at {d['host']}",
}


def sentence_for(record: Record) -> str:
    """Empty for a call, or a type that we do not know. It may hold untrusted text."""
    try:
        data = record["data"]
        said = _SENTENCES[record["type"]](data)
        return f"{said} (recorded later, as its row reported)" if data.get("reported") else said
    except (LookupError, TypeError, ValueError, AttributeError):
        return ""
