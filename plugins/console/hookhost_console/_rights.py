"""Who may see and do what. Every route asks here."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import attrs

from hookhost import Host

from . import _signin

if TYPE_CHECKING:
    from hookhost_approval import Remembered, Request


@attrs.frozen(kw_only=True)
class Settings(_signin.Settings):
    """The `[console]` table."""

    readers: tuple[str, ...] | None = None
    freezers: tuple[str, ...] | None = None


def approvers_of(host: Host) -> tuple[str, ...]:
    return tuple(host.read_settings("approval.approvers", tuple[str, ...] | None) or ())


def groups_of(host: Host, settings: Settings, key: str) -> tuple[str, ...]:
    """A console token is made on purpose, but an issuer signs in a whole organisation."""
    given: tuple[str, ...] | None = getattr(settings, key)
    if given is not None:
        return given
    return approvers_of(host) or (() if settings.oidc else ("*",))


@attrs.frozen
class Rights:
    name: str
    groups: Sequence[str]
    reads_all: bool
    freezes: bool
    _approvers: Sequence[str]

    @classmethod
    def of(cls, person: _signin.Person, host: Host, settings: Settings) -> "Rights":
        reads_all, freezes = (
            bool({"*", *person.groups} & set(groups_of(host, settings, key)))
            for key in ("readers", "freezers")
        )
        return cls(person.name, person.groups, reads_all, freezes, approvers_of(host))

    def reads(self, actor: object) -> bool:
        return self.reads_all or actor == self.name

    def sees(self, item: "Request | Remembered") -> bool:
        """An approver must see what they are asked about, even if the log is closed to them."""
        return self.reads(item.actor) or self._is_named_for(item)

    def refuses(self, item: "Request | Remembered") -> bool:
        """Whether they may veto or withdraw it. An auditor only reads."""
        is_open_to_all = self.reads_all and not self._approvers_for(item)
        return item.actor == self.name or self._is_named_for(item) or is_open_to_all

    def _approvers_for(self, item: "Request | Remembered") -> Sequence[str]:
        return getattr(item, "approvers", self._approvers)

    def _is_named_for(self, item: "Request | Remembered") -> bool:
        return bool(set(self._approvers_for(item)) & set(self.groups))
