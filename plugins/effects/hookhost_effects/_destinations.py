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
_DISPLAY_NAME = re.compile(r'"[^"@]{0,256}" ?<')
_NEXT_URL = re.compile(r"[\s,;]([a-z][a-z0-9+.-]{0,31}://[^\s,;]+)", re.IGNORECASE)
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
        found += [host for url in _NEXT_URL.findall(text) for host in _hosts(url)]
    elif _BARE_URL.match(squeezed):
        found = _hosts("http://" + squeezed.lstrip("/\\")) or [text]
        if len(addresses := _addresses(text)) > 1:  # Or a list, whose first address has a slash.
            found += addresses
    else:
        found = _addresses(text)
        found += _accounts(text) if found or re.search(r"[,;\n]", text) else [text]
    if any(len(name) > MAX_NAME for name in found):
        raise Denied(f"A destination cannot be longer than {MAX_NAME:,} characters.")
    return list(dict.fromkeys(found))


def _addresses(text: str) -> list[str]:
    found = []
    for part in _BETWEEN_ADDRESSES.split(text.lower()):
        if "@" in part:
            # Mail programs differ over which address is meant by `a@b:c@d`, so each counts.
            pieces = re.split(r'[:"\[\]]', part) if part.count("@") > 1 else []
            found += [part, *("@".join(p.split("@")[:2]) for p in pieces if "@" in p)]
    return [address.rstrip(".") for address in found]


def _accounts(text: str) -> list[str]:
    """Those entries of a list of addresses that are something else, such as a phone number."""
    entries = map(str.strip, re.split(r"[,;\n]", _DISPLAY_NAME.sub("<", text)))
    return [name for entry in entries if entry and "@" not in entry for name in names(entry)]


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
        host = host.lower().strip("[]").rstrip(".")
        with contextlib.suppress(ValueError):  # `::ffff:10.0.0.1` is `10.0.0.1`.
            host = str(ipaddress.IPv6Address(host).ipv4_mapped or host)
        hosts.append(host)
    return list(filter(None, hosts))


def is_local(name: str) -> bool:
    try:
        address = ipaddress.ip_address(name)
    except ValueError:
        return name == "localhost" or (name.endswith(".localhost") and "@" not in name)
    return address.is_loopback or address.is_unspecified


def in_prompt(prompt: str) -> list[str]:
    """What could be a destination in a person's words: URLs, addresses, numbers and names."""
    found = [name for name in _QUOTED.findall(prompt) if not _is_a_file(name)]
    for word in _IN_A_PROMPT.findall(prompt):
        word = word.strip("*_").rstrip(".:!?")
        with contextlib.suppress(Denied):
            if _SCHEME.match(word):
                found += names(word[: 4 * MAX_NAME])
            elif _is_a_file(word) or len(word) > 4 * MAX_NAME:
                continue
            elif word and not (word.isalpha() and word.islower()):
                found += [name for name in names(word) if not _is_a_file(name)]
    return list(dict.fromkeys(found))


def _is_a_file(name: str) -> bool:
    return "@" not in name and name.lower().endswith(_FILE_ENDINGS)
