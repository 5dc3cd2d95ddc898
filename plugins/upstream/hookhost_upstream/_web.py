"""What both HTTP transports share: the connection, the sign-in, and what a status means."""

import asyncio
import contextlib
import email.utils
import os
import ssl
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import httpx2

from hookhost import HookhostError

from ._settings import Settings
from ._stream import MAX_MESSAGE, TOO_LARGE, Fault, Stream
from ._tokens import TokenFolder
from ._words import Words

if TYPE_CHECKING:
    from ._oauth import Bearer

NOTICE_SECONDS = 10
MAX_NOTICES = 256
_MAX_RETRY_AFTER = 24 * 3600


class Web(Stream):
    def __init__(
        self, settings: Settings, tokens: TokenFolder, words: Words, on_end: Callable[[], None]
    ) -> None:
        super().__init__(on_end)
        self._settings, self._words = settings, words
        given = {name.lower(): value.strip() for name, value in settings.headers.items()}
        self._given = {name: value for name, value in given.items() if value}
        self._tokens = None if "authorization" in self._given else tokens
        self._bearer: Bearer | None = None
        self._http: httpx2.AsyncClient | None = None
        self._requests: dict[object, asyncio.Task[None]] = {}
        self._notices: dict[object, asyncio.Task[None]] = {}

    async def open(self) -> None:
        self._url = httpx2.URL(self._settings.url)
        self._http = httpx2.AsyncClient(
            headers={**self._given, "accept-encoding": "identity"},
            timeout=httpx2.Timeout(None, connect=NOTICE_SECONDS),
            verify=certificates(),
            # Nothing is retried, so an idle connection must go before the server drops it.
            limits=httpx2.Limits(max_keepalive_connections=16, keepalive_expiry=1.5),
        )

    async def _token(self, rejected: str | None = None) -> str | None:
        if self._bearer is None and self._tokens and self._tokens.stamp():
            from ._oauth import Bearer

            self._bearer = Bearer(self._tokens)
        token = await self._bearer.token(rejected) if self._bearer else None
        if token and token not in self._words.tokens:
            self._words.tokens.append(token)
        return token

    @contextlib.asynccontextmanager
    async def _exchange(
        self, verb: str, url: httpx2.URL, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[httpx2.Response]:
        """One request. It is sent a second time only if its token was rejected, with a new one."""
        assert self._http is not None
        headers = headers | ({} if body is None else {"content-type": "application/json"})
        try:
            token = await self._token()
            for is_last in (False, True):
                signed = {"authorization": f"Bearer {token}"} if token else {}
                sent = self._http.stream(verb, url, headers=headers | signed, content=body)
                async with sent as response:
                    if response.status_code != 401 or is_last or not token:
                        self._check(response, signed_in=bool(token))
                        yield response
                        return
                token = await self._token(rejected=token)
        except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError) as error:
            why = f"cannot be reached ({str(error) or 'no answer'})"
            asyncio.get_running_loop().call_soon(self.end, why)  # Once this request has failed.
            raise Fault(why, sent=False) from None
        except httpx2.SSEError:
            raise Fault(TOO_LARGE) from None

    def _check(self, response: httpx2.Response, *, signed_in: bool) -> None:
        # Without a challenge, a server that was sent headers is more likely to dislike those.
        uses_oauth = signed_in or "www-authenticate" in response.headers or not self._given
        if self._tokens and response.status_code == 401 and uses_oauth:
            if self._settings.adopted:  # No config tells `upstream login` of its URL.
                with contextlib.suppress(HookhostError):
                    self._tokens.remember(client_id=self._settings.client_id)
            why = "has a sign-in that has expired" if signed_in else "wants a sign-in"
            raise self._tokens.refusal(f"{why} (HTTP status 401)")
        if self._tokens and self._bearer and self._bearer.note_refusal(response):
            raise self._tokens.refusal("wants more permissions than its sign-in gave")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Fault("sent a compressed reply, which was not asked for")

    def _is_ours(self, url: httpx2.URL) -> bool:
        """Our headers and tokens go to one origin only."""
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    def _follow(self, response: httpx2.Response, *, allowed: bool) -> None:
        assert response.next_request is not None
        if not (allowed and self._is_ours(moved := response.next_request.url)):
            place = response.next_request.url.copy_with(userinfo=b"", query=None, fragment=None)
            raise Fault(
                f"redirects to {place}, which is not followed", sent=response.status_code == 303
            )
        self._url = moved

    async def _end_tasks(self) -> None:
        tasks = [*self._requests.values(), *self._notices.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self) -> None:
        await self._end_tasks()
        if self._http is not None:
            await self._http.aclose()


def certificates() -> ssl.SSLContext:
    """Also a company's own, which is how a client that runs on Node reached the server."""
    context = httpx2.create_ssl_context()
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with contextlib.suppress(OSError):  # Node goes on without them too.
            context.load_verify_locations(extra)
    return context


def status_fault(response: httpx2.Response) -> Fault:
    """A 4xx status says that the request was turned away. After a 5xx, nobody knows."""
    status = response.status_code
    wait = _seconds(response.headers.get("retry-after", ""))
    why = f"answered with HTTP status {status}"
    return Fault(why, sent=not 400 <= status < 500, retry_after=wait, status=status)


def _seconds(retry_after: str) -> float | None:
    try:
        if retry_after.strip().isdecimal():
            seconds = float(retry_after)
        else:
            seconds = email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
    return round(min(max(seconds, 0), _MAX_RETRY_AFTER))


def is_stream(response: httpx2.Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.status_code == 200 and kind.strip().lower() == "text/event-stream"


async def read_body(response: httpx2.Response) -> bytearray:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > MAX_MESSAGE:
            raise Fault(TOO_LARGE)
    return body


def broken(error: Exception) -> Fault:
    """Without its text, which can quote a header."""
    return (
        error
        if isinstance(error, Fault)
        else Fault(f"broke the connection ({type(error).__name__})")
    )


def spawn(
    tasks: dict[object, asyncio.Task[None]], key: object, work: Coroutine[Any, Any, None]
) -> None:
    tasks[key] = asyncio.create_task(work)
    tasks[key].add_done_callback(lambda _: tasks.pop(key, None))
