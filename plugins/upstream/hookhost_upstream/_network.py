"""How a company's network lets us out: its certificates and its proxy."""

import contextlib
import ipaddress
import os
import ssl
import urllib.request

import httpx2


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
