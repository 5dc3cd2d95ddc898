"""The `[policy]` table, and the policies that it names."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import attrs

from hookhost import HookhostError

if TYPE_CHECKING:
    from ._files import Files

NO_FILES = (
    '[policy] files is empty. Name at least one, such as ["org.cedar"], or set packs = ["coding"].'
)


@attrs.frozen(kw_only=True)
class Settings:
    files: tuple[Path, ...] = ()
    packs: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    mode: Literal["enforce", "shadow"] = "enforce"

    tightens: ClassVar[dict[str, Any]] = {"*": "apart"}

    @property
    def is_empty(self) -> bool:
        return not (self.files or self.packs)


def follow(settings: Settings) -> "Files":
    """Imports cedarpy, which is an extra and which development mode does without."""
    if settings.is_empty:
        raise HookhostError(NO_FILES)
    try:
        from ._files import Files
    except ImportError as error:
        raise HookhostError(
            f"Cedar policies need the package cedarpy ({error}). Install it with: "
            f"{shlex.quote(sys.executable)} -m pip install 'cedarpy>=4.12'"
        ) from None
    return Files(settings)
