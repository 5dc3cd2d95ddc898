"""What a plugin may know of the site config."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from .site_files import account_home

if TYPE_CHECKING:
    from .layers import Layers


class Site:
    """`host.site`. Most plugins need only `tightens`, as their `settings` are merged already."""

    def __init__(self, layers: "Layers") -> None:
        self._layers = layers

    @property
    def paths(self) -> tuple[Path, ...]:
        """The site files, strongest first."""
        return tuple(site.path for site in self._layers.sites if site.path)

    @property
    def home(self) -> Path:
        """The account's home folder, which HOME cannot move."""
        return Path(account_home())

    def file_of(self, key: str) -> Path | None:
        """The first site file that has this table or dotted key."""
        return layer.path if (layer := self._layers.layer_of(key)) else None

    def read(self, key: str, kind: Any, path: Path | None) -> Any:
        """As `host.read_settings`, from one of `paths` alone or, with None, the user's config."""
        layers = self._layers
        return (layers.sites[self.paths.index(path)] if path else layers.user).settings(key, kind)

    def opens(self, key: str) -> bool:
        """Whether `[site] open` leaves this key to the user."""
        return self._layers.is_open(key, self._layers.user)

    def ignore(self, key: str) -> None:
        """Say that the user's value would loosen the site's: on stderr, in doctor and on record."""
        self._layers.ignore(key, self._layers.user)
