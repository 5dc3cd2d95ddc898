"""Hosts that keep an audit log, and ways to read and to tamper with one."""

import asyncio
import contextlib
import json
import logging
import os
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from unittest import mock

import pytest

import hookhost.cli
from hookhost import Caller, Host, Tool
from hookhost_audit import Audit


async def _echo(arguments, call):
    return arguments


TOOLS = (
    Tool("look", _echo, read_only=True),
    Tool("change", _echo),
    Tool("private", _echo, sensitive=True),
)


def audited(*plugins, store=None, host=None, **settings):
    """A host whose log the commands find, unless `store` names another."""
    table = {**({"store": store} if store else {}), **(host or {})}
    return Host([Audit, *TOOLS, *plugins], config={"host": table, "audit": settings})


def id_of(result):
    return result.meta["hookhost/audit_id"]


async def records(host, **which):
    return await host.store.read(lambda reading: host.plugins["audit"].records(reading, **which))


async def content(host):
    """All that is kept beside the log, oldest first."""
    query = "SELECT content FROM audit_content ORDER BY position"
    return [json.loads(text) for (text,) in await host.store.read(lambda t: t.query(query))]


def sql(statement, *params):
    """Change the default store behind hookhost's back."""
    path = Path(os.environ["HOOKHOST_HOME"], "hookhost.db")
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        return database.execute(statement, params).fetchall()


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def command(*args):
    """Run `hookhost` in this process, which is far quicker. Not from inside an event loop."""
    with (
        tempfile.TemporaryFile() as out,
        tempfile.TemporaryFile("w+", encoding="utf-8") as err,
        mock.patch("hookhost._cli.terminal.claim_stdout", out.fileno),
        mock.patch("hookhost._cli.helpers.claim_stdout", out.fileno),
        mock.patch("logging.Logger.addHandler"),
        mock.patch.object(logging.getLogger("hookhost"), "propagate"),
        mock.patch.object(sys, "stderr", err),
    ):
        with pytest.raises(SystemExit) as end:
            hookhost.cli.main([*map(str, args)])
        out.seek(0)
        err.seek(0)
        done = subprocess.CompletedProcess(
            args, end.value.code or 0, out.read().decode(), err.read()
        )
    assert "HOOKHOST_DEBUG" not in done.stderr, done.stderr
    return done


def output(*args):
    done = command(*args)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make_calls(*calls, plugins=(), **settings):
    """Make calls on a new host, each a tool's name or the arguments of `call`. Returns the ids."""

    async def make():
        async with audited(*plugins, **settings) as host:
            given = [
                (call, {"n": n}) if isinstance(call, str) else call for n, call in enumerate(calls)
            ]
            return [
                id_of(await host.call(tool, arguments, caller=Caller(**(who[0] if who else {}))))
                for tool, arguments, *who in given
            ]

    return asyncio.run(make())
