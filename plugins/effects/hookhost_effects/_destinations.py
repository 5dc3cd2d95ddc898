"""From a URL, address or account as it was written, to the name that policies judge."""

import contextlib
import ipaddress
import re
from urllib.parse import unquote, urlsplit

from hookhost import Denied

MAX_NAME = 1024
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*:[/\\]{2}|(https?|wss?|ftp):", re.IGNORECASE)
# A host with no scheme: one with a dot or a port, or anything that a path follows.
_BARE_URL = re.compile(r"[/\\]{2}|[^\s/\\?#]+[/\\?#]|[^\s@,;]+(\.[^\s@,;]+|:\d+)$|localhost$")
_BETWEEN_ADDRESSES = re.compile(r"[\s,;<>()]+")
_IN_A_PROMPT = re.compile(r"""[^\s,;<>()\[\]{}"'`‘’“”]+""")  # noqa: RUF001
_QUOTED = re.compile(r"""["'`‘“]([^"'`’”\n]{1,64})["'`’”]""")  # noqa: RUF001
# Each of these is also a top-level domain, in which a stranger can register `setup.py`.
_FILE_ENDINGS = (".py", ".rs", ".md", ".sh", ".pl", ".pm", ".cc", ".so", ".tf", ".zip", ".mov")


def names(text: str) -> list[str]:
    """Each destination in a value. Several, for a list or for a URL that parsers disagree on."""
    text = text.strip().strip("".join(map(chr, range(32))))
    squeezed = re.sub(r"[\t\r\n]", "", text)  # As browsers and most libraries do.
    if text[:7].lower() == "mailto:":
        found = _addresses(re.sub(r"[?&=]", " ", unquote(text[7:])))
    elif _SCHEME.match(squeezed):
        found = _hosts(squeezed)
    elif _BARE_URL.match(squeezed):
        found = _hosts("http://" + squeezed.lstrip("/\\")) or [text]
        if len(addresses := _addresses(text)) > 1:  # Or a list, whose first address has a slash.
            found += addresses
    else:
        found = _addresses(text) or [text]
    if any(len(name) > MAX_NAME for name in found):
        raise Denied(f"A destination cannot be longer than {MAX_NAME:,} characters.")
    return list(dict.fromkeys(found))


def _addresses(text: str) -> list[str]:
    return [part.lower() for part in _BETWEEN_ADDRESSES.split(text) if "@" in part]


def _hosts(url: str) -> list[str]:
    """The host by the web's rules and by the RFC's, which differ over a backslash, say."""
    from pydantic_core import Url

    found = []
    with contextlib.suppress(ValueError):
        found.append(urlsplit(url).hostname)
    with contextlib.suppress(ValueError):
        found.append(Url(url).host)
    hosts = []
    for host in filter(None, found):
        with contextlib.suppress(ValueError):  # Spells out IDNA, percent signs and `0x7f.1`.
            host = Url(f"http://{host}/").host or host
        hosts.append(host.lower().strip("[]").rstrip("."))
    return list(filter(None, hosts))


def is_local(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or (name.endswith(".localhost") and "@" not in name)
    return address.is_loopback or address.is_unspecified


def in_prompt(prompt: str) -> list[str]:
    """What could be a destination in a person's words: URLs, addresses, numbers and names."""
    found = _QUOTED.findall(prompt)
    for word in _IN_A_PROMPT.findall(prompt):
        word = word.strip("*_").rstrip(".:!?")
        if not word or len(word) > 4 * MAX_NAME or word.lower().endswith(_FILE_ENDINGS):
            found += names(word[:MAX_NAME]) if _SCHEME.match(word) else []
        elif not (word.isalpha() and word.islower()):
            with contextlib.suppress(Denied):
                found += names(word)
    return list(dict.fromkeys(found))
