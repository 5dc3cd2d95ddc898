"""One `[upstream.NAME]` table."""

import hashlib
import json
import math
import os
import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, ClassVar, Literal
from urllib.parse import parse_qsl, quote, urlsplit

import attrs

from hookhost import HookhostError

# Hiding values such as "1" or "true" would garble every message.
_MIN_SECRET = 6
# For a variable such as HOME or PYTHONPATH, which hookhost itself must not obey.
_FOR_THE_CHILD = "HOOKHOST_ADOPTED_ENV_"
_PASSWORD = re.compile(r"://(?:[^/@:]*:)?([^/]+)@")
_SECRET_NAME = re.compile(r"(?i)KEY|TOKEN|SECRET|PASS|PW|AUTH|CRED|PIN|PAT\b|SALT|COOKIE|SESSION")
_WORDS = re.compile(r"[a-z]{1,12}([-_.][a-z]{1,12})*(-\d)?")
# What a company's network needs of every program: its proxy, its certificates and its mirrors.
_PROXY = re.compile(r"(?i)(HTTPS?|ALL|NO|FTP|GRPC|PIP)_PROXY|NPM_CONFIG_(HTTPS_|NO)?PROXY")
_CERTIFICATES_AND_MIRRORS = re.compile(
    r"(?i)NODE_(EXTRA_CA_CERTS|USE_ENV_PROXY|USE_SYSTEM_CA)|SSL_CERT_(FILE|DIR)|GOPROXY|"
    r"(REQUESTS|CURL|AWS)_CA_BUNDLE|GIT_SSL_CA(INFO|PATH)|GRPC_DEFAULT_SSL_ROOTS_FILE_PATH|"
    r"DENO_(CERT|TLS_CA_STORE)|NPM_CONFIG_(REGISTRY|CAFILE)|PIP_(CERT|(EXTRA_)?INDEX_URL)|"
    r"UV_(NATIVE_TLS|SYSTEM_CERTS|(DEFAULT_)?INDEX|(EXTRA_)?INDEX_URL)"
)


def network_variables() -> dict[str, str]:
    """Leaves out a mirror's URL that holds a password, which could also publish packages."""
    return {
        name: value
        for name, value in os.environ.items()
        if _PROXY.fullmatch(name)
        or (_CERTIFICATES_AND_MIRRORS.fullmatch(name) and not _PASSWORD.search(value))
    }


def _is_setting(name: str, value: str) -> bool:
    """Whether it is no secret, as NODE_ENV=production. Hiding such words would garble errors."""
    return bool(len(value) <= 24 and _WORDS.fullmatch(value) and not _SECRET_NAME.search(name))


def _is_url(text: str) -> bool:
    try:
        parts = urlsplit(text)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


@attrs.frozen
class Origin:
    """What `serve --adopted` knows of the client's entry."""

    is_internal: ClassVar[bool] = True
    """No user writes these keys, so the manual and the pinned surface leave them out."""

    scope: str
    env: tuple[str, ...] = ()


@attrs.frozen(kw_only=True, repr=False)
class Settings:
    tightens: ClassVar[dict[str, Any]] = {
        "include": "less",
        "exclude": "more",
        "trust_annotations": "less",
        "unpinned": "less",
    }
    """How a user may change what a site config says."""

    command: tuple[str, ...] = ()
    env: dict[str, str] = attrs.field(factory=dict)
    cwd: Path | None = None
    url: str = ""
    headers: dict[str, str] = attrs.field(factory=dict)
    prefix: str | None = None
    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()
    trust_annotations: bool = False
    protocol: Literal["auto", "handshake", "modern"] = "auto"
    timeout: float | None = None
    unpinned: tuple[str, ...] = ()
    client_id: str = ""
    adopted: bool | Origin = False
    """True marks a table that only tunes the adopted servers of its name."""
    start_timeout: float = attrs.field()
    resources: bool = attrs.field()
    prompts: bool = attrs.field()
    sampling: bool = attrs.field()
    url_questions: bool = attrs.field()
    roots: bool | None = None

    @start_timeout.default
    def _patience(self) -> float:
        """A client waits for an adopted server as long as it would directly."""
        return 120.0 if self.adopted else 10.0

    @resources.default
    @prompts.default
    @sampling.default
    @url_questions.default
    def _on_if_adopted(self) -> bool:
        return bool(self.adopted)

    def __attrs_post_init__(self) -> None:
        if self.adopted is True:
            if self.command or self.url or self.prefix is not None:
                raise ValueError("an adopted server's command, url and names are its entry's.")
        elif bool(self.command) == bool(self.url):
            raise ValueError('give either command = ["program", ...] or url = "https://...".')
        if self.url and (self.env or self.cwd):
            raise ValueError("env and cwd go with command. With url, use headers.")
        if self.command and self.headers:
            raise ValueError("headers go with url. With command, use env.")
        if self.url and not _is_url(self.url):
            raise ValueError("url must start with http:// or https:// and a valid host and port.")
        for name, value in self.headers.items():
            if not re.fullmatch(r"(?a)[\w.-]+", name) or not re.fullmatch("[ -~]*", value.strip()):
                raise ValueError(f"the header {name!r} must be one line of plain ASCII.")
        if not re.fullmatch(r"(?a)[\w-]{0,32}", self.prefix or ""):
            raise ValueError("prefix may have up to 32 letters, digits, '_' and '-'.")
        for key in ("start_timeout", "timeout"):
            if (seconds := getattr(self, key)) is not None and not 0 < seconds < math.inf:
                raise ValueError(f"{key} must be a finite number above 0.")

    def folder(self, config_dir: Path) -> Path:
        """Where it runs. In our own folder, a cloned repository could choose what npx runs."""
        if self.adopted and not self.cwd:  # The client chose it, as it would directly.
            return Path.cwd()
        return self.cwd or (config_dir if config_dir.is_dir() else Path.home())

    def check_name(self, name: str) -> None:
        if self.adopted:
            fits, rule = name.isprintable() and 0 < len(name) <= 200, "200 printable characters"
        else:
            fits = bool(re.fullmatch(r"(?a)[\w-]{1,31}", name))
            rule = "31 letters, digits, '_' and '-'"
        if not fits:
            raise HookhostError(f"{name[:80]!r} cannot name a server. Use 1 to {rule}.")

    def prefix_of(self, name: str) -> str:
        return "" if self.adopted else f"{name}_" if self.prefix is None else self.prefix

    def own_tool(self, name: str, method: str) -> str:
        """The name under which guards see a read or a prompt. Rules for the prefix cover it."""
        return method if self.adopted else f"{self.prefix or f'{name}_'}{method}"

    def key(self, name: str) -> str:
        """The name of its pins. Adopted servers need more than their own: many are called "db"."""
        if not isinstance(self.adopted, Origin):
            return name
        identity = json.dumps([self.command, self.url, self.adopted.scope])
        return f"{name}#{hashlib.sha256(identity.encode()).hexdigest()[:16]}"

    @property
    def own_variables(self) -> dict[str, str]:
        """`env`, and what an adopted server's entry sets."""
        if not isinstance(self.adopted, Origin):
            return self.env
        found = {name: os.environ[name] for name in self.adopted.env if name in os.environ}
        for name, value in os.environ.items():
            if name.startswith(_FOR_THE_CHILD):
                found[name.removeprefix(_FOR_THE_CHILD)] = value
        return found | self.env

    def selects(self, tool: str) -> bool:
        included = any(fnmatchcase(tool, glob) for glob in self.include)
        return included and not any(fnmatchcase(tool, glob) for glob in self.exclude)

    def unmatched(self, tools: list[str]) -> list[str]:
        """The globs that match no tool, and so are probably mistakes."""
        globs = [glob for glob in (*self.include, *self.exclude) if glob != "*"]
        return [glob for glob in globs if not any(fnmatchcase(tool, glob) for tool in tools)]

    def secrets(self, variables: Iterable[str]) -> list[str]:
        """What must not be repeated from the server's complaints, longest first."""
        own = self.own_variables.items()
        found = [value for name, value in own if not (self.adopted and _is_setting(name, value))]
        found += self.headers.values()
        found += [value.strip().partition(" ")[2] for value in self.headers.values()]
        found += [value for _, value in parse_qsl(urlsplit(self.url).query)]
        found += [os.environ.get(name, "") for name in variables]
        found += _PASSWORD.findall(" ".join([self.url, *network_variables().values()]))
        lines = {line.strip() for value in found for line in value.splitlines()}
        kept = [line for line in lines if len(line) >= _MIN_SECRET and not os.path.exists(line)]
        forms = {form for s in kept for form in (s, json.dumps(s)[1:-1], quote(os.fsencode(s), ""))}
        return sorted(forms, key=len, reverse=True)
