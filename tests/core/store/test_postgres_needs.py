"""What the store needs of PostgreSQL, and what it says when that is missing."""

import asyncio
import secrets

import pytest

from hookhost import StoreError
from hookhost._store.store import engine_for
from support import PATIENCE
from support.notes import add, ids, open_host
from support.stores import Cluster


def check(url):
    return [f"{finding.status}: {finding.message}" for finding in engine_for(url).check()]


async def write(url, function=ids):
    async with open_host(url) as host:
        return await host.store.write(function)


async def read(url):
    async with open_host(url) as host:
        return await host.store.read(ids)


def new_database(postgres, options=""):
    name = f"db_{secrets.token_hex(6)}"
    postgres.sql(f"CREATE DATABASE {name} TEMPLATE template0 {options}")
    return f"{postgres.url.rpartition('/')[0]}/{name}"


async def test_an_old_version_is_refused(postgres, monkeypatch):
    monkeypatch.setattr("hookhost._store.postgres_checks.MIN_VERSION", 99)
    with pytest.raises(StoreError, match="needs PostgreSQL 99 or later"):
        await read(postgres.new_store())


async def test_an_encoding_must_hold_all_text(postgres):
    with pytest.raises(StoreError, match="its encoding is LATIN1"):
        await read(new_database(postgres, "ENCODING LATIN1"))
    await write(url := new_database(postgres, "ENCODING SQL_ASCII"))
    assert "warning: The database's encoding is SQL_ASCII" in check(url)[-1]


async def test_a_schema_that_is_missing_is_named(postgres):
    with pytest.raises(StoreError, match="Create the schema only for a new store"):
        await read(f"{postgres.new_store()}_typo")


@pytest.mark.parametrize(
    "options", ["-c%20search_path%3D{}", "--search-path%3D{}", "-cSEARCH_PATH%3Dnone,%5C%20{}"]
)
async def test_each_spelling_of_the_search_path_names_the_same_store(postgres, options):
    await write(url := postgres.new_store(), add(1))
    assert await read(f"{postgres.url}?options={options.format(url.rpartition('%3D')[2])}") == [1]


async def test_a_new_schema_does_not_hide_the_store_behind_it(postgres):
    await write(url := new_database(postgres), add(1))
    await write(url, lambda t: t.execute("CREATE SCHEMA hookhost"))
    with pytest.raises(StoreError, match=r"\?options=-csearch_path%3Dpublic"):
        await write(url)
    assert await write(f"{url}?options=-csearch_path%3Dpublic") == [1]


async def test_a_role_that_can_only_read_may_audit_and_writes_once_it_is_let(postgres):
    await write(url := postgres.new_store(), add(1))
    name = url.rpartition("%3D")[2]
    postgres.sql(
        f"CREATE ROLE {name} LOGIN PASSWORD '{postgres.password}';"
        f"GRANT USAGE ON SCHEMA {name} TO {name};"
        f"GRANT SELECT ON ALL TABLES IN SCHEMA {name} TO {name}"
    )
    async with open_host(theirs := url.replace("//hookhost:", f"//{name}:")) as host:
        assert await host.store.read(ids) == [1]
        with pytest.raises(StoreError, match="refused this role"):
            await host.store.write(lambda t: None)
        said = "\n".join(check(theirs))
        for words in ("cannot make tables", "problem: This role lacks rights", "does not own"):
            assert words in said
        postgres.sql(f"GRANT hookhost TO {name}")
        await host.store.write(add(2))
        assert "role" not in "\n".join(check(theirs))


async def test_unsafe_settings_are_warnings_and_a_standby_is_only_read():
    with Cluster(fsync=True) as cluster:
        await write(url := cluster.new_store(), add(1))
        assert check(url) == check(f"{url}%20-csynchronous_commit%3Doff") == []
        cluster.stop()
        unsafe = ["fsync=off", "full_page_writes=off", "synchronous_commit=local"]
        cluster.start(*unsafe, "synchronous_standby_names=other")
        for setting, said in zip(unsafe, check(url), strict=True):
            assert said.startswith("warning") and setting.partition("=")[0] in said
        cluster.stop()
        cluster.start(standby=True)
        assert await read(url) == [1]
        with pytest.raises(StoreError, match="is a standby"):
            await write(url)
        assert check(url) == ["problem: The database is a standby, or set to be read-only."]


@pytest.mark.parametrize("limit", ["lock_timeout", "statement_timeout"])
@pytest.mark.parametrize("count", [1, 3])
async def test_records_outlast_a_lock_on_their_table_and_fail_no_other_write(
    postgres, limit, count
):
    import psycopg

    def record(number):
        def write(transaction):
            tries.append(number)
            transaction.execute(f"SET LOCAL {limit} = 20")
            add(number)(transaction)

        return write

    tries, url = [], new_database(postgres)
    async with open_host(url) as host, asyncio.timeout(PATIENCE):
        await host.store.write(ids)
        with psycopg.connect(url) as other:
            other.execute("LOCK TABLE notes_all IN SHARE MODE")  # As CREATE INDEX does.
            writes = [host.store.write_eventually(record(number)) for number in range(count)]
            unrelated = host.store.write(ids)
            ends = await asyncio.gather(*writes, return_exceptions=True)
            assert all(isinstance(end, StoreError) for end in ends)
            while len(tries) < 2 * count:
                assert await unrelated == await host.store.write(ids) == []
        while len(await host.store.read(ids)) < count:
            await asyncio.sleep(0.01)
    assert await read(url) == list(range(count))
