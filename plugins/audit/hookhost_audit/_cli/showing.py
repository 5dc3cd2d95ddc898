"""`hookhost log show`: all that there is about one call or record."""

from collections.abc import Iterator
from typing import Any

from hookhost import Host, Transaction, printable
from hookhost.cli import echo, echo_json

from .. import _ids, _read
from .._actions import Actions, as_text
from .._filters import outcome_of
from .._read import Record
from .._views.advice import explain, why_unfinished

_FIRST = ("id", "type", "time", "tool", "outcome", "code", "plugin", "actor", "session")
_Line = tuple[str, Any]


async def print_record(host: Host, given: str, as_json: bool) -> bool:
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
    # The explanation comes last, so that it does not scroll out of sight.
    last, content = found["records"][-1], found["content"]
    meaning = [("what", Actions.of(content).line())]
    meaning += [("reason", line) for line in str(content.get("reason", "")).split("\n")]
    meaning += [("meaning", why_unfinished(last)), *explain(host, last)]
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


def _print(lines: list[_Line]) -> None:
    for name, value in lines:
        if value not in (None, [], ""):
            echo(printable(f"{name:<17} {as_text(value)}"))
