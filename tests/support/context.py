"""A host with the context plugin, and its tools' envelopes as plain dicts."""

import contextlib
import itertools
import json

from hookhost import Caller, Host
from hookhost_approval import Approval
from hookhost_audit import Audit
from hookhost_context import ConsentGrant, Context
from hookhost_screen import Screen

_numbers = itertools.count()


def grant_for(subject="ada", **changes):
    fields = {
        "grant_id": f"g{next(_numbers)}",
        "subject_id": subject,
        "grantee_id": "mcp-user",
        "operations": ["ingest", "query", "replay"],
        "purpose": "support",
        "classification_max": 3,
        "expires_at": "2999-01-01",
    }
    return ConsentGrant(**fields | changes)


def read_envelope(result):
    """Checks what every answer of a context tool must keep to. Takes the wire form."""
    answer = json.loads(result["content"][0]["text"])
    assert result["_meta"]["hookhost/audit_id"].startswith("urn:aevum:audit:")
    assert result.get("isError", False) == (answer.get("status") in ("error", "crisis"))
    if result.get("isError"):
        assert "structuredContent" not in result
        assert result["_meta"]["hookhost/error"]["code"] == answer["data"]["error_code"]
    else:
        assert result["structuredContent"] == answer
    if "audit_id" in answer and "repeats" not in str(answer.get("warnings")):
        assert result["_meta"]["hookhost/audit_id"] == answer["audit_id"]
    return answer


def code(answer):
    """The error code, or else the status."""
    return answer["data"].get("error_code", answer["status"])


class Memory:
    def __init__(self, host):
        self.host, self.plugin = host, host.plugins["context"]

    def grant(self, subject="ada", **changes):
        self.plugin.add_consent_grant(grant := grant_for(subject, **changes))
        return grant.grant_id

    async def call(self, tool, *, by=None, groups=(), ask=None, **arguments):
        caller = Caller(actor=by, groups=groups, ask=ask)
        return read_envelope((await self.host.call(tool, arguments, caller=caller)).to_json())

    async def ingest(self, data, subject="ada", level=0, **more):
        provenance = {"source_id": "chat", "classification": level}
        arguments = {"purpose": "support", "provenance": provenance, **more}
        return await self.call("ingest", data=data, subject_id=subject, **arguments)

    async def query(self, *subjects, level=0, **more):
        arguments = {"purpose": "support", "classification_max": level, **more}
        return await self.call("query", subject_ids=list(subjects or ["ada"]), **arguments)

    async def navigate(self, query, **more):
        return await self.call("navigate", query=query, **{"purpose": "support", **more})

    async def records(self, **which):
        audit = self.host.plugins["audit"]
        return await self.host.store.read(lambda reading: audit.records(reading, **which))

    async def sql(self, statement, *params):
        await self.host.store.write(lambda writing: writing.execute(statement, params))


@contextlib.asynccontextmanager
async def open_memory(store=":memory:", *plugins, **tables):
    config = {"host": {"store": store}, **tables}
    async with Host([Context, Audit, Approval, Screen, *plugins], config=config) as host:
        yield Memory(host)
