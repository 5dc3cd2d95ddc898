"""Where private keys live: outside the store, in files that hookhost makes or in the config's."""

import os
from hashlib import sha256
from pathlib import Path

from hookhost import HookhostError

from ._files import read_text, write_private
from ._formats import Signer


def new_name() -> str:
    return f"hookhost/{os.urandom(8).hex()}"


def parse_keys(text: str, source: object) -> list[Signer]:
    try:
        keys = [Signer.parse(word) for word in text.split()]
        if not keys:
            raise ValueError("it is empty")
    except ValueError as error:
        raise HookhostError(
            f"{source} is not a signing key: {error}. Put a backup of the key in its place. For a "
            "new log, make one with `hookhost key generate NEW_FILE`."
        ) from None
    return keys


def _gone(label: str, place: object) -> HookhostError:
    return HookhostError(
        f"The audit log is signed with the key {label}, which is not in {place}. Restore the key, "
        "or give it as [audit] key_file or key (replicas all need the same one). If it is lost, "
        "leave this store as it is and set [host] store to a new path, which begins a new log. "
        "`hookhost verify --key` still checks the old one."
    )


class OwnKeys:
    """Keys that hookhost makes, one to a file and a log. Without a folder they stay in memory."""

    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._in_memory: dict[str, Signer] = {}
        self._first: Signer | None = None

    def path(self, label: str) -> Path | None:
        # The label is read from the store, so it must not get to choose a path.
        name = f"audit-{sha256(label.encode()).hexdigest()[:16]}.key"
        return self._folder and self._folder / name

    def find(self, label: str) -> Signer:
        path = self.path(label)
        if path and os.path.lexists(path):
            key = parse_keys(read_text(path, "signing key"), path)[0]
            if key.verifier.label == label:
                return key
        if label not in self._in_memory:
            raise _gone(label, path or "memory")
        return self._in_memory[label]

    def first(self) -> Signer:
        """The key for a new log. It is the same again if that log's first commit fails."""
        path = self._first and self.path(self._first.verifier.label)
        if not (self._first and path and path.exists()):  # A retired key must not come back.
            self._first = self._keep(Signer(new_name()))
        return self._first

    def successor(self, old: Signer) -> Signer:
        return self._keep(Signer(old.verifier.name))

    def _keep(self, key: Signer) -> Signer:
        if path := self.path(key.verifier.label):
            write_private(path, f"{key.text}\n")
        else:
            self._in_memory[key.verifier.label] = key
        return key

    def retire(self, label: str) -> None:
        if path := self.path(label):
            path.unlink(missing_ok=True)


class GivenKeys:
    """Keys from the config, as text or in a file. The last is the newest. None is ever made."""

    def __init__(self, source: str | Path | HookhostError) -> None:
        self._source = source

    def path(self, label: str) -> Path | None:
        return self._source if isinstance(self._source, Path) else None

    def _all(self) -> list[Signer]:
        if isinstance(self._source, HookhostError):
            raise HookhostError(str(self._source))
        if isinstance(self._source, Path):
            return parse_keys(read_text(self._source, "signing key"), self._source)
        return parse_keys(self._source, "[audit] key")

    def find(self, label: str) -> Signer:
        for key in self._all():
            if key.verifier.label == label:
                return key
        raise _gone(label, self.path(label) or "[audit] key")

    def first(self) -> Signer:
        return self._all()[-1]

    def successor(self, old: Signer) -> Signer:
        new = self._all()[-1]
        if new.text == old.text or new.verifier.name != old.verifier.name:
            raise HookhostError(
                "The config gives the keys, and the last of them is not a new key named "
                f"{old.verifier.name}. Add one with `hookhost key generate FILE`, give both keys "
                "to every server, then rotate."
            )
        return new

    def retire(self, label: str) -> None:
        """Whoever gave the key takes it away."""
