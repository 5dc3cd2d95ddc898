"""`hookhost log show`: all that there is about one call or record."""

import json
from collections.abc import Iterator
from typing import Any

from hookhost import Host, Transaction, printable
from hookhost.cli import echo, echo_json

from . import _advice, _ids, _read
from ._actions import Actions
from ._filters import note_of, outcome_of
from ._read import Record

_FIRST = ("id", "type", "time", "tool", "outcome", "code", "plugin", "actor", "session")
_Line = tuple[str, Any]


async def one(host: Host, given: str, as_json: bool) -> bool:
    """False if there is no such id."""

    def read(transaction: Transaction) -> dict[str, Any] | None:
        audit_id = _ids.audit_id(transaction, given)
        if not (records := _read.records(transaction, id=audit_id)):
            return None
        content = _read.content_of(transaction, _read.bare(audit_id))
        linked = _read.records(transaction, call=audit_id)
        return {"records": records, "content": content, "linked": linked}

    if (found := await host.store.read(read)) is None:
        return False
    if as_json:
        echo_json(found)
        return True
    # What people come for is last, where a terminal leaves it in sight.
    last, content = found["records"][-1], found["content"]
    meaning = [("what", Actions.of(content).line())]
    meaning += [("reason", line) for line in str(content.get("reason", "")).split("\n")]
    meaning += [("meaning", without_an_outcome(last)), *_advice.explain(host, last)]
    _print(list(_stored(**found)))
    if any(value for _, value in meaning):
        echo("")
        _print(meaning)
    return True


def _stored(records: list[Record], content: Record, linked: list[Record]) -> Iterator[_Line]:
    last = records[-1] | {"outcome": outcome_of(records[-1])}
    fields = {name: last[name] for name in _FIRST if name in last} | last
    fields["position"] = ", ".join(f"{each['position']} ({each['type']})" for each in records)
    yield from fields.items()
    for name, value in content.items():
        if name == "effects":
            did = Actions.of(content)
            yield from ((name, f"{act.kind} {act.target}") for act in did.acts)
            yield name, "" if did.is_whole else "and more, which were cut ([audit] max_bytes)"
        elif name != "reason":
            yield name, value
    if not content and any("content_digest" in record for record in records):
        yield "content", "no longer kept"
    for other in linked:
        yield other["type"], {name: other.get(name) for name in ("id", "actor", "data")}


def without_an_outcome(record: Record) -> str:
    if record["type"] != "intent":
        return ""
    if not record.get("external"):
        return "It was let through. It is still running, or its process ended before it did."
    asked = note_of(record, "approval").get("state") == "asked"
    return (
        f"It was {'put to the person in' if asked else 'passed on to'} the client, which has not "
        "said how it ended. It may have run, be running, or have been declined there."
    )


def _print(lines: list[_Line]) -> None:
    for name, value in lines:
        if value not in (None, [], ""):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            echo(printable(f"{name:<17} {text}"))
