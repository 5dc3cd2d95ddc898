"""Text files: read as people save them, and written for their owner alone."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from hookhost import HookhostError, decode_text

MAX_FILE_BYTES = 16 * 2**20
# PowerShell decodes a program's output with the console's code page before `>` saves it.
GARBLED_DASHES = {"—".encode().decode(page) for page in ("cp437", "cp850", "cp1252")}


def read_text(path: Path, what: str) -> str:
    """A key, checkpoint or receipt, without what editors and shells do to a file."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise HookhostError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(data) > MAX_FILE_BYTES:
        raise HookhostError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, so it is not a {what}.")
    try:
        text = decode_text(data, path)
    except HookhostError:  # Since the first release, a receipt that was saved as "ANSI" verifies.
        text = decode_text(data.decode("cp1252", "replace").encode(), path)
    for garbled in GARBLED_DASHES:
        text = text.replace(f"\n{garbled} ", "\n— ")
    return "".join(f"{line.rstrip()}\n" for line in text.strip().split("\n"))


def write_private(path: Path, text: str) -> None:
    """Replace a file in one step, and make it survive a power cut."""
    path = Path(os.path.realpath(path))
    with _reporting(path):
        if path.exists() and not path.is_file():
            raise HookhostError(f"{path} is not an ordinary file. Name another.")
        for folder in reversed(path.parents):
            if not folder.exists():
                folder.mkdir(0o700, exist_ok=True)
                sync_folder(folder.parent)
        with _draft_of(path, os.replace) as file:
            file.write(text.encode())


@contextlib.contextmanager
def new_private_file(path: Path) -> Iterator[BinaryIO]:
    """A file that gets its name only once it is whole and on disk, and never replaces another."""

    def check_free() -> None:
        if os.path.lexists(path):
            raise HookhostError(f"{path} exists. Name a new file, or remove it first.")

    def place(draft: Path, path: Path) -> None:
        try:
            os.link(draft, path)
        except OSError:  # The name was taken meanwhile, or this disk has no links.
            check_free()
            os.rename(draft, path)

    check_free()
    with _reporting(path), _draft_of(path, place) as file:
        yield file


@contextlib.contextmanager
def _draft_of(path: Path, place: Callable[[Path, Path], None]) -> Iterator[BinaryIO]:
    """A hidden file beside `path`. If the block ends well, it is synced and given to `place`."""
    draft = path.parent / f".{path.name[:64]}.{os.urandom(4).hex()}.unfinished"
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            yield file
            file.flush()
            _sync(file.fileno())
        place(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    sync_folder(path.parent)


@contextlib.contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HookhostError(f"Cannot write {path}: {error.strerror}.") from None


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # Its fsync stops at the drive's cache.
        import fcntl

        with contextlib.suppress(OSError):  # Network disks have only the plain kind.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    os.fsync(descriptor)


def sync_folder(folder: Path) -> None:
    if sys.platform != "win32":
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            _sync(descriptor)
        finally:
            os.close(descriptor)
