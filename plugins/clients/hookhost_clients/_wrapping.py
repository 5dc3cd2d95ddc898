"""One server's entry, and the entry that starts the same server behind hookhost.

The client goes on expanding its own variables: each value stays where the client reads it, or
moves into `env`. Nothing moves onto a command line.
"""

import os
import re
import shutil
from typing import Any

from hookhost import HookhostError, decode_text

from ._clients import CLIENTS, NAME
from ._launch import PLACES, Launch, launcher, network_variables, places, with_env_vars

Entry = dict[str, Any]

URL = "HOOKHOST_ADOPTED_URL"
HEADER = "HOOKHOST_ADOPTED_HEADER_"
_TEMPLATE = f"{HEADER}TEMPLATE_"
_FOR_SERVER = "HOOKHOST_ADOPTED_ENV_"
_TYPES = ("stdio", "http", "streamable-http", "streamableHttp", "sse")
_URL_KEYS = ("httpUrl", "serverUrl", "url")
_HEADER_KEYS = ("headers", "http_headers", "env_http_headers")
# Set for a server, these would send hookhost to another config, store or Python library, or change
# how it runs. A PostgreSQL store takes from PG* whatever its URL leaves out.
_PYTHON = "PYTHON(PATH|HOME|USERBASE|NOUSERSITE|PLATLIBDIR|WARNINGS|OPTIMIZE|INSPECT)"
_STEERING = re.compile("|".join([*PLACES, _PYTHON, r"HOOKHOST_\w+|PG[A-Z_]+|TZ|TMPDIR"]), re.I)
_ASSIGNED = re.compile(r"(?m)^\s*(?:export\s+)?(\w+)\s*[=:]")
_CLIENT_ONLY = {
    "uses the client's own sign-in settings": "oauth auth authProviderType oauth_resource scopes",
    "gets its headers from a program": "headersHelper http_headers_helper bearer_token_command",
    "runs in the client's sandbox": "sandboxEnabled",
    "runs on another machine": "experimental_environment environment_id",
}
# Claude Code reads these as empty in a URL or a header, but not in `env`.
_WITHHELD = re.compile(
    r"\$\{((?:ANTHROPIC|CLAUDE_CODE|AWS|ACTIONS|OTEL|PIP|TWINE|VAULT|CARGO|NPM|PYPI)_\w+|\w+_PROXY"
    r"|NODE_AUTH_TOKEN|AZURE_CLIENT_\w+|GOOGLE_APPLICATION_CREDENTIALS)",
    re.IGNORECASE,
)


def is_adopted(entry: object) -> bool:
    args = entry.get("args") if isinstance(entry, dict) else None
    if not (isinstance(args, list) and "serve" in args):
        return False
    ours = args[: args.index("--")] if "--" in args else args
    return any(str(word).startswith("--adopted=") for word in ours)


def url_key(entry: Entry) -> str | None:
    """None for a stdio server."""
    if entry.get("type") == "stdio":
        return None
    return next((key for key in _URL_KEYS if entry.get(key)), None)


def wrap(launch: Launch, name: str, entry: Any, *, per_project: bool) -> Entry:
    """Raises `HookhostError` with the reason if the server must be left as it is."""
    _check(launch.client, name, entry)
    portable = _portable(launch, entry)
    command, *args = [NAME, "serve"] if portable else [*launcher(), "serve", *launch.options]
    args += [f"--adopted={name}", *([] if per_project else [f"--scope={launch.client}"])]
    if key := url_key(entry):
        new = _remote(launch.client, entry, key)
    else:
        new, own = _stdio(launch.client, entry)
        args += [*(f"--env={variable}" for variable in own), "--", entry["command"]]
        args += entry.get("args", [])
    new |= {"command": command, "args": args}
    # Every client passes HOME on, and the server is not to get one that it did not have.
    found = {variable: value for variable, value in places().items() if variable != "HOME"}
    if found and not portable:
        new["env"] = new.get("env", {}) | found
    elif launch.client == "codex":
        new = with_env_vars(new, found)
    return launch.pass_variables(new)


def _check(client: str, name: str, entry: Any) -> None:
    if not (name.isprintable() and 0 < len(name) <= 200):
        raise HookhostError("its name must have 1 to 200 printable characters")
    if not isinstance(entry, dict):
        raise HookhostError("its entry is not an object")
    for keys, kind in [(("args", "env_vars"), list), (("env", *_HEADER_KEYS), dict)]:
        for key in (key for key in keys if not isinstance(entry.get(key, kind()), kind)):
            raise HookhostError(f"its {key} is not {'a list' if kind is list else 'an object'}")
    headers = [value for key in _HEADER_KEYS for value in entry.get(key, {}).values()]
    if not all(isinstance(text, str) for text in [*headers, entry.get("bearer_token_env_var", "")]):
        raise HookhostError("one of its headers is not a string")
    for reason, names in _CLIENT_ONLY.items():
        for key in names.split():
            if entry.get(key) not in (None, False, {}, [], "local", {"enabled": True}):
                raise HookhostError(f"it {reason} ({key})")
    if entry.get("type", "stdio") not in _TYPES:
        raise HookhostError(f"its type is {entry['type']!r}")
    where = url_key(entry)
    if not isinstance(target := entry.get(where or "command"), str) or not target.strip():
        raise HookhostError("it has no command or URL")
    if where and entry.get("command") and "type" not in entry:
        raise HookhostError("it has both a command and a URL")
    if where and not re.match(r"https?://|\$", target, re.IGNORECASE):
        raise HookhostError("its URL is not HTTP")
    sent = str([target, entry.get("headers")])
    if where and client == "claude-code" and (withheld := _WITHHELD.search(sent)):
        raise HookhostError(f"it would get {withheld[1]}, which Claude Code may keep from it")
    for variable in filter(_STEERING.fullmatch, _in_env_file(entry)):
        raise HookhostError(
            f"its envFile sets {variable}, which hookhost would obey too. Move that to env"
        )
    # Some clients split such a command themselves, each in its own way.
    program, *words = target.split()
    is_program = shutil.which(program) or re.fullmatch(r"[\w.-]+", program)
    if not where and words and is_program and not shutil.which(target):
        raise HookhostError("its command has arguments in it. Move them to args")


def _in_env_file(entry: Entry) -> list[str]:
    """The names that its `envFile` sets here and now. They cannot be renamed as those in `env`."""
    path = str(entry.get("envFile", "")).replace("${workspaceFolder}", ".")
    path = os.path.expanduser(path.replace("${userHome}", "~"))
    if not os.path.isfile(path):
        return []
    try:
        with open(path, "rb") as file:
            return _ASSIGNED.findall(decode_text(file.read(), path))
    except OSError:  # Nor can the client read it.
        return []


def _portable(launch: Launch, entry: Entry) -> bool:
    """Whether a project's entry can name no path of this machine, and so work for a whole team.

    A client cannot be counted on to have an activated virtual environment in its PATH.
    """
    script, found = launcher()[0], shutil.which(NAME)
    linked = found and found != script and os.path.samefile(found, script)
    usual = not (launch.config_named or "PATH" in entry.get("env", {}))
    return bool(launch.project and linked and usual)


def _stdio(client: str, entry: Entry) -> tuple[Entry, list[str]]:
    """The entry with hookhost shielded from its variables, and the names of the server's own."""
    env = entry.get("env", {})
    # Gemini drops an entry's PYTHONPATH, so it must not get through under another name.
    dropped = {key for key in env if client == "gemini" and key.upper() == "PYTHONPATH"}
    steering = set(filter(_STEERING.fullmatch, env)) - dropped
    renamed = {(_FOR_SERVER + key if key in steering else key): env[key] for key in env}
    listed = [v.get("name") if isinstance(v, dict) else v for v in entry.get("env_vars", [])]
    own = [key for key in dict.fromkeys([*env, *map(str, listed)]) if key not in steering]
    return entry | ({"env": renamed} if env else {}), own


def _remote(client: str, entry: Entry, key: str) -> Entry:
    url, headers = entry[key], dict(entry.get("headers", {}))
    gone = (*_URL_KEYS, *_HEADER_KEYS, "bearer_token_env_var", "transport", "oauth", "env")
    new = {name: value for name, value in entry.items() if name not in gone}
    new |= CLIENTS[client].extra | ({"type": "stdio"} if "type" in entry else {})
    templates = {}
    if client == "codex":  # It expands nothing, and names variables in keys of their own.
        headers, variables = dict(entry.get("http_headers", {})), entry.get("env_http_headers", {})
        for name, variable in variables.items():
            templates[name] = f"${{{variable}:-{_literal(headers.get(name, ''))}}}"
        if token := entry.get("bearer_token_env_var"):
            templates["Authorization"] = f"Bearer ${{{token}}}"
        new = with_env_vars(
            new, [*variables.values(), *filter(None, [token]), *network_variables()]
        )
    env = {URL: url}
    for number, (name, value) in enumerate((headers | templates).items(), 1):
        env[f"{_TEMPLATE if name in templates else HEADER}{number}"] = f"{name}: {value}"
    return new | {"env": env}


def _literal(value: object) -> str:
    return str(value).replace("${", "$${")


def unwrap(client: str, entry: Entry, key: str | None = None) -> Entry:
    """The server's own entry, as far as the adopted one tells. `key` is the one for its URL."""
    args, env = entry["args"], entry.get("env")
    env = env if isinstance(env, dict) else {}
    plain = {name: value for name, value in entry.items() if name not in ("args", "env")}
    if URL not in env and "--" in args[:-1]:
        plain["command"], *rest = args[args.index("--") + 1 :]
        own = {name: value for name, value in env.items() if not name.startswith("HOOKHOST_")}
        own |= {n.removeprefix(_FOR_SERVER): v for n, v in env.items() if n.startswith(_FOR_SERVER)}
        return plain | {name: value for name, value in [("args", rest), ("env", own)] if value}
    if URL not in env:
        raise HookhostError(f"An adopted entry names no server: {args}.")
    for name in ("command", "env_vars"):
        plain.pop(name, None)
    url = str(env[URL])
    plain[key or CLIENTS[client].url_key] = url
    if "type" in plain:
        plain["type"] = "sse" if url.partition("?")[0].endswith("/sse") else "http"
    for place, line in ((n, str(value)) for n, value in env.items() if n.startswith(HEADER)):
        name, _, value = line.partition(": ")
        if client != "codex" or not place.startswith(_TEMPLATE):
            plain.setdefault("http_headers" if client == "codex" else "headers", {})[name] = value
        elif token := re.fullmatch(r"Authorization: Bearer \$\{(\w+)\}", line):
            plain["bearer_token_env_var"] = token[1]
        else:
            if variable := re.fullmatch(r"\$\{(\w+):-(.*)\}", value):
                plain.setdefault("env_http_headers", {})[name], value = variable.groups()
            if value:
                plain.setdefault("http_headers", {})[name] = value.replace("$${", "${")
    return plain
