"""Rules that hold for every tool, from the moment this package is installed."""

from dataclasses import dataclass

from hookhost import Call, Denied, Host, hookimpl


@dataclass(frozen=True)
class Settings:
    """The optional `[org_policy]` table."""

    frozen_tools: tuple[str, ...] = ("cleo_sentient_propose_enable",)
    private_names: tuple[str, ...] = (".env", ".ssh", ".aws")


class OrgPolicy:
    # Effects name the real files, whatever the arguments are called and wherever links lead.
    requires = ("effects",)

    def __init__(self, settings: Settings, host: Host) -> None:
        self._settings, self._host = settings, host

    def _is_private(self, path: str, _facts: object = None) -> bool:
        return any(name in self._settings.private_names for name in path.split("/"))

    @hookimpl
    def check_call(self, call: Call) -> None:
        """A plain function runs in a thread, so it may wait for the disk."""
        if call.tool in self._settings.frozen_tools:
            raise Denied(f"{call.tool} is frozen. Ask the platform team.", code="change_freeze")
        for effect in call.effects:
            if effect.kind in ("read", "write", "delete"):
                inside = self._host.plugins["effects"].inside(effect, self._is_private)
                if found := effect if self._is_private(effect.target) else next(inside, None):
                    raise Denied(f"Agents may not touch {found.target}. Ask a person to do this.")
