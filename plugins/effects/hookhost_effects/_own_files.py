"""The files on which hookhost's own guarding depends."""

import contextlib
import os
from pathlib import Path

import platformdirs

from hookhost import HookhostError, Host


def own_files(host: Host) -> dict[str, list[Path]]:
    """For the facts `hookhost_secret` and `hookhost_file`, the files and folders that have them."""
    secrets = [host.data_dir / "keys", host.data_dir / "tokens"]
    folder = os.environ.get("HOOKHOST_HOME") or platformdirs.user_config_dir("hookhost", False)
    files = [Path(folder, "hookhost.toml"), Path("/etc/hookhost")]
    with contextlib.suppress(HookhostError):  # Their own plugins report a faulty table.
        files += host.read_settings("policy.files", list[Path] | None) or ()
    with contextlib.suppress(HookhostError):
        secrets += filter(None, [host.read_settings("audit.key_file", Path | None)])
    if host.config_path:
        files.append(host.config_path)
    if store := host.store.path:
        files += [Path(f"{store}{suffix}") for suffix in ("", "-wal", "-shm", "-journal")]
    # HOOKHOST_HOME may be any folder, and hold other things too.
    files += [host.data_dir / name for name in ("marks", "run", "hooks")]
    if not os.environ.get("HOOKHOST_HOME"):
        files += [host.data_dir, Path(folder)]
    packages = Path(__file__).parents[1]
    if packages.name.endswith("-packages"):
        files += packages.glob("hookhost*")
    return {"hookhost_secret": secrets, "hookhost_file": [*secrets, *files]}
