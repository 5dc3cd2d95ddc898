"""How a company's network lets us out: its certificates and its proxy."""

import contextlib
import ipaddress
import os
import ssl
import urllib.request
from typing import Any

import aiohttp
import aiohttp_socks as socks
import httpx2

SOCKS_ERRORS = (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError)


def route_to(url: httpx2.URL) -> tuple[aiohttp.TCPConnector, str | None]:
    """A connector, and any HTTP proxy to use with it. Raises ValueError for an unknown proxy."""
    # No call is sent twice, so an idle connection must go before the server drops it.
    options: dict[str, Any] = {"limit": 0, "keepalive_timeout": 1.5, "use_dns_cache": False}
    proxy = proxy_for(url)
    if proxy is None or proxy.lower().startswith(("http://", "https://")):
        return aiohttp.TCPConnector(ssl=certificates(), **options), proxy
    proxy = proxy.replace("socks5h://", "socks5://")  # The proxy always looks up the name.
    return socks.ProxyConnector.from_url(proxy, rdns=True, ssl=certificates(), **options), None


def certificates() -> ssl.SSLContext:
    """The system's, and the extra ones with which a client on Node reached the server."""
    context = httpx2.create_ssl_context()
    if extra := os.environ.get("NODE_EXTRA_CA_CERTS"):
        with contextlib.suppress(OSError):  # Node goes on without them too.
            context.load_verify_locations(extra)
    return context


def proxy_for(url: httpx2.URL) -> str | None:
    """From the environment. aiohttp would read that, and .netrc, in a thread for each request."""
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or any(_covers(entry.strip(), url) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(entry: str, url: httpx2.URL) -> bool:
    """An entry of NO_PROXY is `*`, a network, or a domain or address that may have a port."""
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(url.host) in ipaddress.ip_network(entry, strict=False)
    domain = entry.lower().removeprefix(f"{url.scheme}://").lstrip("*.")
    names = url.host, url.netloc.decode()
    return entry == "*" or any(domain and f".{name}".endswith(f".{domain}") for name in names)
