"""A site config, in the place where the system's would be."""

import pytest

from hookhost._config import site_files, site_store


@pytest.fixture
def site(tmp_path, monkeypatch):
    """Writes the system's site file, and `site.cedar` beside it, for hosts in this process."""
    path = tmp_path / "etc" / "site.toml"
    path.parent.mkdir()
    monkeypatch.setattr(site_files, "SYSTEM_SITE", str(path))
    monkeypatch.setattr(site_store, "usual_data_dir", lambda: tmp_path / "usual")

    def write(text, cedar=None):
        if cedar is not None:
            path.with_name("site.cedar").write_text(cedar, encoding="utf-8")
        path.write_text(text, encoding="utf-8")
        return path

    return write


async def records(host, type):
    audit = host.plugins["audit"]
    return await host.store.read(lambda transaction: audit.records(transaction, type=type))
