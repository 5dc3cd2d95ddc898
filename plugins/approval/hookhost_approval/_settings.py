"""The `[approval]` table."""

from fnmatch import fnmatchcase

import attrs

from hookhost import Call

from ._queue import MAX_LIFETIME

_LIFETIME = [attrs.validators.gt(0), attrs.validators.le(MAX_LIFETIME)]


@attrs.frozen(kw_only=True)
class Settings:
    """The `[approval]` table."""

    tools: tuple[str, ...] = ()
    writes: bool = False
    approvers: tuple[str, ...] = ()
    self_approval: bool = True
    expires: float = attrs.field(default=900, validator=_LIFETIME)
    wait: float = attrs.field(default=120, validator=attrs.validators.ge(0))
    max_waiting: int = attrs.field(default=100, validator=attrs.validators.gt(0))
    remember: tuple[str, ...] = ()
    remember_for: float = attrs.field(default=8 * 3600, validator=_LIFETIME)

    def holds(self, call: Call) -> bool:
        """Whether these settings ask for approval, whatever the guards say."""
        return (self.writes and not call.read_only) or _matches(call, self.tools)

    def remembers(self, call: Call) -> bool:
        return _matches(call, self.remember)


def _matches(call: Call, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(call.tool, glob) for glob in globs)
