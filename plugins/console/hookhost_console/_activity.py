"""The log: its calls, charts, receipts and verdict."""

from typing import Any

from starlette.responses import Response

from hookhost import Denied

from ._visit import Visit, forbidden

_END = 2**62


def _filters(visit: Visit, *others: str) -> dict[str, str]:
    """The query, less `others`. A person who may read only their own calls gets that filter."""
    query, rights = visit.request.query_params, visit.rights
    given = {name: text for name, text in query.items() if text and name not in others}
    if not rights.reads(given.get("actor", rights.name)):
        raise forbidden("You may read only your own calls. [console] readers says who reads all.")
    return given if rights.reads_all else given | {"actor": rights.name}


async def calls(visit: Visit) -> dict[str, Any]:
    after = visit.number("after", -1, _END)
    return await visit.log.calls(
        _filters(visit, "after", "before", "limit", "all"),
        after=-1 if after is None else after,
        before=visit.number("before", 0, _END),
        limit=visit.number("limit", 1, 200) or 50,
        others=bool(visit.request.query_params.get("all")),
    )


async def charts(visit: Visit) -> dict[str, Any]:
    return await visit.log.charts(
        _filters(visit, "most", "summary", "all"),
        most=visit.number("most", 1, 10**9) or 5000,
        summary="summary" in visit.request.query_params,
    )


def _no_call() -> Denied:
    return Denied("The log has no such call, or it is not yours to read.", code="not_found")


async def call(visit: Visit) -> dict[str, Any]:
    rights = visit.rights
    found = await visit.log.call(visit.id, actor=None if rights.reads_all else rights.name)
    if found is None:
        raise _no_call()
    return found if rights.reads_all else found | {"advice": []}  # It names the server's files.


async def receipt(visit: Visit) -> Response:
    found = await call(visit)
    if (proof := await visit.host.plugins["audit"].prove(found["id"])) is None:
        raise _no_call()
    return Response(proof.receipt, media_type="text/plain")


async def verdict(visit: Visit) -> dict[str, Any]:
    again = visit.request.method == "POST"
    if again and not visit.rights.reads_all:
        raise forbidden("Only [console] readers may have the whole log read again.")
    found = visit.log.verdict(again=again)
    return found if visit.rights.reads_all else found | {"message": ""}  # It may name a record.
