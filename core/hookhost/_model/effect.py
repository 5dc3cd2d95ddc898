"""What a call would do, whichever tool does it."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

import attrs

from .values import FrozenDict, freeze

Kind = Literal["read", "write", "delete", "run", "send"]
_KINDS = get_args(Kind)


def _text(target: object) -> str:
    if not isinstance(target, str) or not target:
        raise ValueError("the target of an effect must be text that is not empty")
    return str.__str__(freeze(target))


@attrs.frozen
class Effect:
    """Two effects are equal if their kind and target are."""

    kind: Kind = attrs.field()
    target: str = attrs.field(converter=_text)
    """A path for `read`, `write` and `delete`, a command line for `run`, and a URL, host, address
    or account for `send`."""
    details: Mapping[str, Any] = attrs.field(
        default=FrozenDict(), converter=freeze, eq=False, repr=False
    )
    """More facts about the target, as JSON."""

    @kind.validator
    def _is_a_kind(self, _field: object, kind: str) -> None:
        if kind not in _KINDS:
            raise ValueError(f"{kind!r} is not a kind of effect. Use one of: {', '.join(_KINDS)}.")

    def __str__(self) -> str:
        return f"{self.kind} {self.target}"

    def to_json(self) -> dict[str, Any]:
        """`Effect(**effect.to_json())` gives the effect back."""
        return {"kind": self.kind, "target": self.target, "details": self.details}
