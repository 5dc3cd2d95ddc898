"""What opens a PostgreSQL store never reaches a child."""

import pytest

from hookhost import Host, run_program
from hookhost._programs.environment import _NO_HOST

LOGIN = ["PGPASSWORD", "PGPASSFILE", "PGSERVICE", "PGSERVICEFILE", "PGSYSCONFDIR", "PGSSLKEY"]


@pytest.mark.parametrize(("store", "kept"), [("postgresql:///hookhost", []), ("s.db", LOGIN)])
async def test_only_a_postgresql_store_takes_the_login_away(monkeypatch, store, kept):
    for name in ("_secrets", "_withheld"):  # They last as long as the process.
        monkeypatch.setattr(_NO_HOST, name, set())
    for name in [*LOGIN, "PGTZ"]:
        monkeypatch.setenv(name, "made-up")
    Host([], config={"host": {"store": store}})
    shown = (await run_program(["env"])).stdout.splitlines()
    assert {line.partition("=")[0] for line in shown if "made-up" in line} == {*kept, "PGTZ"}
    given = await run_program(["printenv", "PGPASSWORD"], env={"PGPASSWORD": "its own"})
    assert given.stdout == "its own\n"
