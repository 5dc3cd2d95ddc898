"""What both HTTP transports share: the connection, the sign-in, and what a status means.

Requests go through aiohttp, which takes a fraction of httpx's time for each. httpx still parses
URLs and event streams.
"""

import asyncio
import base64
import contextlib
import email.utils
import functools
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import TYPE_CHECKING, Any

import aiohttp
import httpx2
import yarl

from hookhost import HookhostError, __version__

from ._network import SOCKS_ERRORS, route_to
from ._redactor import Redactor
from ._settings import Settings
from ._stream import MAX_MESSAGE, TOO_LARGE, Fault, Stream
from ._tokens import TokenFolder

if TYPE_CHECKING:
    from ._oauth import Bearer

Response = aiohttp.ClientResponse
NOTICE_SECONDS = 10
MAX_NOTICES = 256
MAX_REDIRECTS = 3
_MAX_HEADER = 64 * 1024
_MAX_RETRY_AFTER = 24 * 3600
_ANY_REQUEST = httpx2.Request("GET", "/")  # httpx wants one, to attach to its errors.


class Web(Stream):
    _http: aiohttp.ClientSession | None = None

    def __init__(
        self,
        settings: Settings,
        tokens: TokenFolder,
        redactor: Redactor,
        on_end: Callable[[], None],
    ) -> None:
        super().__init__(on_end)
        self._settings, self._redactor = settings, redactor
        self._url = url = httpx2.URL(settings.url)
        given = {name.lower(): value.strip() for name, value in settings.headers.items()}
        if url.userinfo:
            basic = base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
            given["authorization"] = f"Basic {basic}"
        self._given = {name: value for name, value in given.items() if value}
        self._tokens = None if "authorization" in self._given else tokens
        self._bearer: Bearer | None = None
        self._requests: dict[object, asyncio.Task[Any]] = {}
        self._notices: dict[object, asyncio.Task[Any]] = {}

    async def open(self) -> None:
        try:
            connector, proxy = route_to(self._url)
        except ValueError:  # Its text could quote the proxy's password.
            raise Fault("is behind a proxy whose URL is not valid. Check HTTPS_PROXY") from None
        # A session's own headers also go to the proxy, so the given ones are added to each request.
        self._http = aiohttp.ClientSession(
            connector=connector,
            proxy=proxy,
            headers={"user-agent": f"hookhost/{__version__}"},
            timeout=aiohttp.ClientTimeout(connect=NOTICE_SECONDS),
            cookie_jar=aiohttp.CookieJar(unsafe=True, quote_cookie=False),  # For IP addresses too.
            auto_decompress=False,
            max_field_size=_MAX_HEADER,
        )

    async def _token(self, rejected: str | None = None) -> str | None:
        if self._bearer is None and self._tokens and self._tokens.stamp():
            from ._oauth import Bearer

            self._bearer = Bearer(self._tokens)
        token = await self._bearer.token(rejected) if self._bearer else None
        if token and token not in self._redactor.tokens:
            self._redactor.tokens.append(token)
        return token

    @contextlib.asynccontextmanager
    async def _exchange(
        self, verb: str, url: httpx2.URL, headers: dict[str, str], body: bytes | None = None
    ) -> AsyncIterator[Response]:
        """One request. It is sent a second time only if its token was rejected, with a new one."""
        assert self._http is not None
        headers = {**self._given, **headers, "accept-encoding": "identity"}
        if body is not None:
            headers["content-type"] = "application/json"
        try:
            token = await self._token()
            for is_last in (False, True):
                signed = headers | {"authorization": f"Bearer {token}"} if token else headers
                async with self._http.request(
                    verb, _target(url), headers=signed, data=body, allow_redirects=False
                ) as response:
                    if response.status != 401 or is_last or not token:
                        self._check(response, signed_in=bool(token))
                        yield response
                        return
                token = await self._token(rejected=token)
        except aiohttp.ClientConnectorError as error:
            raise self._unreachable(error.__cause__ or "no connection") from None
        except SOCKS_ERRORS:
            raise self._unreachable("the SOCKS proxy made no connection") from None
        except aiohttp.ClientHttpProxyError as error:
            raise self._unreachable(f"the proxy answered with status {error.status}") from None
        except aiohttp.ConnectionTimeoutError:
            raise self._unreachable("no answer") from None
        except httpx2.SSEError:
            raise Fault(TOO_LARGE) from None

    def _unreachable(self, cause: object) -> Fault:
        why = f"cannot be reached ({cause})"
        asyncio.get_running_loop().call_soon(self.end, why)  # Once this request has failed.
        return Fault(why, sent=False)

    def _check(self, response: Response, *, signed_in: bool) -> None:
        # Without a challenge, a server that was sent headers is more likely to dislike those.
        uses_oauth = signed_in or "www-authenticate" in response.headers or not self._given
        if self._tokens and response.status == 401 and uses_oauth:
            if self._settings.adopted:  # No config tells `upstream login` of its URL.
                with contextlib.suppress(HookhostError):
                    self._tokens.remember(client_id=self._settings.client_id)
            why = "has a sign-in that has expired" if signed_in else "wants a sign-in"
            raise self._tokens.refusal(f"{why} (HTTP status 401)")
        if self._tokens and self._bearer and response.status == 403:
            challenge = ", ".join(response.headers.getall("www-authenticate", ()))
            if self._bearer.note_refusal(challenge):
                raise self._tokens.refusal("wants more permissions than its sign-in gave")
        if response.headers.get("content-encoding", "identity") != "identity":
            raise Fault("sent a compressed reply, which was not asked for")

    def _is_ours(self, url: httpx2.URL) -> bool:
        """Our headers and tokens go to one origin only."""
        return (url.scheme, url.netloc) == (self._url.scheme, self._url.netloc)

    def _follow(self, response: Response, *, allowed: bool) -> bool:
        """Move to where the response redirects, if it does. Raises `Fault` if we may not."""
        if response.status not in (301, 302, 303, 307, 308) or "location" not in response.headers:
            return False
        moved = self._url.join(response.headers["location"])
        if not (allowed and self._is_ours(moved)):
            place = moved.copy_with(userinfo=b"", query=None, fragment=None)
            raise Fault(f"redirects to {place}, which is not followed", sent=response.status == 303)
        self._url = moved
        return True

    async def _end_tasks(self) -> None:
        tasks = [*self._requests.values(), *self._notices.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def close(self) -> None:
        await self._end_tasks()
        if self._http is not None:
            await self._http.close()


@functools.lru_cache(maxsize=64)
def _target(url: httpx2.URL) -> yarl.URL:
    """The URL for aiohttp, which must not quote it anew, since a query may be signed."""
    return yarl.URL(str(url.copy_with(userinfo=b"")), encoded=True)


def status_fault(response: Response) -> Fault:
    """A 4xx status says that the request was turned away. After a 5xx, nobody knows."""
    status = response.status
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


def is_stream(response: Response) -> bool:
    kind = response.headers.get("content-type", "").partition(";")[0]
    return response.status == 200 and kind.strip().lower() == "text/event-stream"


def events_of(response: Response) -> httpx2.EventSource:
    stream = httpx2.Response(
        200,
        headers={"content-type": "text/event-stream"},
        content=response.content.iter_any(),
        request=_ANY_REQUEST,
    )
    return httpx2.EventSource(stream, max_event_size=MAX_MESSAGE)


async def read_body(response: Response) -> bytearray:
    body = bytearray()
    async for chunk in response.content.iter_any():
        body += chunk
        if len(body) > MAX_MESSAGE:
            raise Fault(TOO_LARGE)
    return body


def broken(error: Exception) -> Fault:
    """Leaves out the text of a library's error, which can quote a header."""
    if isinstance(error, Fault):
        return error
    return Fault(f"broke the connection ({type(error).__name__})")


def spawn(
    tasks: dict[object, asyncio.Task[Any]], key: object, work: Coroutine[Any, Any, Any]
) -> None:
    tasks[key] = asyncio.create_task(work)
    tasks[key].add_done_callback(lambda _: tasks.pop(key, None))
