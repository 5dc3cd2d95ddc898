"""The `[policy]` table, and the policies that it names."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import attrs

from hookhost import HookhostError

if TYPE_CHECKING:
    from ._files import Files


@attrs.frozen(kw_only=True)
class Settings:
    files: tuple[Path, ...] = ()
    packs: tuple[str, ...] = ()
    disable: tuple[str, ...] = ()
    mode: Literal["enforce", "shadow"] = "enforce"

    def __attrs_post_init__(self) -> None:
        if not (self.files or self.packs):
            raise ValueError(
                'files is empty. Name at least one, such as ["org.cedar"], or set '
                'packs = ["coding"].'
            )


def follow(settings: Settings) -> "Files":
    """Imports cedarpy, which is an extra and which development mode does without."""
    try:
        from ._files import Files
    except ImportError as error:
        raise HookhostError(
            f"Cedar policies need the package cedarpy ({error}). Install it with: "
            f"{shlex.quote(sys.executable)} -m pip install 'cedarpy>=4.12'"
        ) from None
    return Files(settings)
