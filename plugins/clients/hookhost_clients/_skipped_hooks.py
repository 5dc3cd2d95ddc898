"""Why a client would not run hooks that are installed. Each client skips them silently."""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from hookhost import Finding

from ._clients import hooks_files, managed_files, user_folder
from ._file import ClientFile, readable, unreadable
from ._installed import Installed, installed


def obstacles(client: str, file: ClientFile) -> Iterator[Finding]:
    """What keeps the client, if it starts in this folder, from running our hooks in this file."""
    managed = file.path in managed_files(client)
    if not all(hook.sees_all for hook in installed(file)):
        cause = (
            f"A hook in {file.path} has a matcher, `if` or `async`, so it cannot stop all calls."
        )
        yield Finding("problem", cause, "Remove that.")
    if client == "claude-code":
        yield from _claude_code(file, managed)
    elif client == "codex":
        yield from _codex(file, managed)
    elif client == "gemini":
        yield from _gemini(file)


def project_folders() -> list[Path]:
    """From the repository's root down to the working directory."""
    folders = [Path.cwd(), *Path.cwd().parents]
    depth = next((n for n, folder in enumerate(folders) if os.path.exists(folder / ".git")), 0)
    return folders[depth::-1]


def _setting(paths: Iterable[Path], *keys: str) -> tuple[Any, Path | None]:
    """A value, and the file that it comes from. Later files override earlier ones."""
    found = [(file.get(*keys), file.path) for file in readable(paths)]
    return next((pair for pair in reversed(found) if pair[0] is not None), (None, None))


def _switched_off(setting: str, path: Path | None) -> Finding:
    return Finding(
        "problem", f"{setting} in {path} switches the hooks off.", "Remove that setting."
    )


def _not_plain_json(name: str, file: ClientFile, content: str) -> Iterator[Finding]:
    try:
        json.loads(content)
    except ValueError as error:
        cause = f"{name} ignores all of {file.path}, which is not plain JSON ({error})."
        yield Finding("problem", cause, "Save it as UTF-8, with no comments or trailing commas.")


def _claude_code(file: ClientFile, managed: bool) -> Iterator[Finding]:
    yield from _not_plain_json("Claude Code", file, file.text)
    layers = policy = managed_files("claude-code")
    if not managed:
        shared, personal = hooks_files("claude-code", project=True)
        at_root = project_folders()[0] / ".claude" / personal.name
        layers = [*hooks_files("claude-code", project=False), shared, at_root, personal, *policy]
        only, source = _setting(policy, "allowManagedHooksOnly")
        if only is True:
            yield _switched_off("allowManagedHooksOnly", source)
    disabled, source = _setting(layers, "disableAllHooks")
    if disabled is True:
        yield _switched_off("disableAllHooks", source)


def _codex(file: ClientFile, managed: bool) -> Iterator[Finding]:
    user, policy = user_folder("codex") / "config.toml", managed_files("codex")
    folders = project_folders()
    levels = (_setting([user], "projects", str(f), "trust_level")[0] for f in reversed(folders))
    trusted = next(filter(None, levels), None) == "trusted"
    in_project = [folder / ".codex/config.toml" for folder in folders]
    system = policy[0].with_name("config.toml")
    if broken := list(unreadable([system, user, *(in_project if trusted else ())])):
        yield from broken  # Codex does not start, and what these files say of trust is unknown.
        return
    for key in ("hooks", "codex_hooks"):
        enabled, source = _setting([system, user, *in_project, *policy], "features", key)
        if enabled is False and (trusted or source == user or source not in in_project):
            yield _switched_off(f"[features] {key} = false", source)
        elif enabled is False:
            cause = f"{source} will switch the hooks off once you trust this project in Codex."
            yield Finding("warning", cause, f"Remove {key} = false from its [features].")
    if managed:
        return
    yield from _not_plain_json("Codex", file, file.content.decode(errors="replace"))
    if unknown := file.data.keys() - {"hooks", "description"}:
        cause = f"Codex ignores all of {file.path} because of the key {min(unknown)!r}."
        yield Finding("problem", cause, "Remove that key.")
    if _setting(policy, "allow_managed_hooks_only")[0] is True:
        yield _switched_off("allow_managed_hooks_only", policy[0])
    if not trusted and file.path.parent != user.parent:
        cause = f"Codex reads {file.path} only in a project that you have trusted."
        yield Finding("problem", cause, "Start codex here, and trust the project.")
    yield from _untrusted(file, user)


def _untrusted(file: ClientFile, user: Path) -> Iterator[Finding]:
    new: list[str] = []
    stale: list[str] = []
    for hook in installed(file):
        event = re.sub(r"(?<!^)(?=[A-Z])", "_", hook.event).lower()
        # Codex resolves the links in CODEX_HOME, but not those in the home folder.
        moved = os.environ.get("CODEX_HOME") and file.path.parent == user.parent
        path = file.path.parent.resolve() / file.path.name if moved else file.path
        key = f"{path}:{event}:{hook.keys[2]}:{hook.keys[-1]}"
        if _setting([user], "hooks", "state", key, "enabled")[0] is False:
            cause = f"The {hook.event} hook is turned off in Codex."
            yield Finding("problem", cause, "Start codex, type /hooks and turn it on.")
        digest = _codex_hash(event, hook)
        if _setting([user], "hooks", "state", key, "trusted_hash")[0] != digest:
            quoted = json.dumps(key, ensure_ascii=False)
            # With the same table twice in its config, Codex does not start.
            lines = new if _setting([user], "hooks", "state", key)[0] is None else stale
            lines += [f"[hooks.state.{quoted}]", f'trusted_hash = "{digest}"']
    if new or stale:
        fix = [f"Start codex, type /hooks and trust them. Or edit {user}."]
        fix += ["Add these tables:", *new] if new else []
        fix += ["Replace these tables, which it already has:", *stale] if stale else []
        cause = f"Codex skips the hooks in {file.path} until you trust them."
        yield Finding("problem", cause, "\n".join(fix))


def _codex_hash(event: str, hook: Installed) -> str:
    """Codex's fingerprint of a hook: its event, matcher and handler as canonical JSON."""
    identity = {"event_name": event, "hooks": [{"async": False, "timeout": 600} | hook.handler]}
    matcher = {} if hook.matcher is None else {"matcher": hook.matcher}
    text = json.dumps(identity | matcher, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return f"sha256:{hashlib.sha256(text.encode(errors='replace')).hexdigest()}"


def _gemini(file: ClientFile) -> Iterator[Finding]:
    [user], [system] = hooks_files("gemini", project=False), managed_files("gemini")
    defaults = system.with_name("system-defaults.json")
    layers = [defaults, user, *hooks_files("gemini", project=True), system]
    yield from unreadable(layers)  # Gemini does not start.
    enabled, source = _setting(layers, "hooksConfig", "enabled")
    if enabled is False:
        yield _switched_off("hooksConfig.enabled", source)
    names = [hook.handler.get("name") or hook.handler["command"] for hook in installed(file)]
    for layer in readable(layers):  # These lists add up, whichever file they are in.
        disabled = layer.get("hooksConfig", "disabled")
        if isinstance(disabled, list) and any(name in disabled for name in names):
            yield _switched_off("hooksConfig.disabled", layer.path)
    asks = _setting([defaults, user, system], "security", "folderTrust", "enabled")[0] is not False
    if asks and not _gemini_trusts(Path.cwd()):
        cause = f"Gemini runs no hooks in a folder that you have not trusted, such as {Path.cwd()}."
        yield Finding("warning", cause, "Trust the folder when gemini asks.")


def _gemini_trusts(folder: Path) -> bool:
    if (forced := os.environ.get("GEMINI_CLI_TRUST_WORKSPACE")) in ("true", "false"):
        return forced == "true"
    named = os.environ.get("GEMINI_CLI_TRUSTED_FOLDERS_PATH")
    for file in readable([Path(named or user_folder("gemini") / "trustedFolders.json")]):
        for rule in sorted(file.data, key=len, reverse=True):
            top = os.path.dirname(rule) if file.data[rule] == "TRUST_PARENT" else rule
            if folder.is_relative_to(os.path.realpath(top)):
                return file.data[rule] in ("TRUST_FOLDER", "TRUST_PARENT")
    return False
