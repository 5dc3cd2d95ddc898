"""The store behind a real PgBouncer."""

import asyncio

import pytest

from hookhost import StoreError
from hookhost.testing import make_host, stub_tool
from hookhost_audit import Audit
from hookhost_ratelimit import RateLimit
from support import run
from support.notes import add, ids, lock_held, open_host
from support.stores import pgbouncer

MODES = ["session", "transaction"]


@pytest.mark.parametrize("mode", MODES)
async def test_replicas_share_one_budget_and_one_log(postgres, mode):
    with pgbouncer(postgres, mode, default_pool_size=20 if mode == "session" else 2) as pooled:
        url = pooled(postgres.new_store())
        config = {"host": {"store": url}, "ratelimit": {"rules": [{"limit": "25/hour"}]}}
        one, two = (make_host(Audit, RateLimit, stub_tool("work"), config=config) for _ in "12")
        async with one, two:
            codes = []
            for _ in range(5):
                results = await asyncio.gather(*(host.call("work") for host in [one, two] * 4))
                codes += [result.error_code for result in results]
            await one.store.scrub()
        assert (codes.count(None), codes.count("rate_limited")) == (25, 15)
        assert "VERIFIED" in run("verify", env={"HOOKHOST_RECEIPT_DB": url}).stdout


async def test_nothing_is_left_in_a_session_that_others_use(postgres):
    import psycopg

    def session():
        url = f"{pooled(postgres.url)}?application_name=other"
        with psycopg.connect(url, autocommit=True) as other:
            return other.execute(
                "SELECT pg_backend_pid()::text, '' UNION SELECT name, setting FROM pg_settings"
                " UNION SELECT name, statement FROM pg_prepared_statements"
                " UNION SELECT locktype, mode FROM pg_locks WHERE locktype = 'advisory' ORDER BY 1"
            ).fetchall()

    with pgbouncer(postgres, "transaction", default_pool_size=1) as pooled:
        before = session()
        async with open_host(pooled(postgres.new_store())) as host:
            async with lock_held(host.store):
                writes = [host.store.write(add(n)) for n in (1, 1, 2)]
            await asyncio.gather(*writes, return_exceptions=True)
            assert await host.store.read(ids) == [1, 2]
            await host.store.scrub()
            assert session() == before


async def test_the_settings_hold_in_a_session_that_is_wiped_after_each_transaction(postgres):
    with pgbouncer(postgres, "transaction", server_reset_query_always=1) as pooled:
        async with open_host(pooled(postgres.new_store())) as host:
            for _ in range(3):
                assert await host.store.write(lambda t: t.query("SHOW lock_timeout")) == [("5s",)]


@pytest.mark.parametrize("source", ["url", "url with more", "PGOPTIONS"])
async def test_a_pooler_that_drops_options_still_reaches_the_schema(postgres, monkeypatch, source):
    url = direct = postgres.new_store()
    if source == "PGOPTIONS":
        url = postgres.url
        monkeypatch.setenv("PGOPTIONS", f"-c search_path={direct.rpartition('%3D')[2]}")
    elif source == "url with more":
        url += "%20-cwork_mem%3D8MB"
    with pgbouncer(postgres, "transaction", ignore_startup_parameters="options") as pooled:
        async with open_host(pooled(url)) as host:
            await host.store.write(add(1))
    async with open_host(direct) as host:
        assert await host.store.read(ids) == [1]


@pytest.mark.parametrize(
    ("mode", "more", "advice"),
    [("statement", "", "Set its pool_mode"), ("session", "%20-cwork_mem%3D8MB", "ALTER ROLE")],
)
async def test_what_cannot_work_is_named_at_the_first_connect(postgres, mode, more, advice):
    with pgbouncer(postgres, mode) as pooled:
        async with open_host(pooled(postgres.new_store()) + more) as host:
            with pytest.raises(StoreError, match=advice):
                await host.store.read(ids)


@pytest.mark.parametrize("mode", MODES)
async def test_writes_resume_after_the_database_restarts(postgres, mode):
    with pgbouncer(postgres, mode) as pooled:
        async with open_host(pooled(postgres.new_store())) as host:
            await host.store.write(add(1))
            postgres.stop()
            postgres.start()
            assert await host.store.write(ids) == [1]


async def test_a_direct_connection_keeps_its_prepared_statements(postgres):
    async with open_host(postgres.new_store()) as host:
        assert await host.store.write(lambda t: t.query("SELECT 1 FROM pg_prepared_statements"))
