"""Fixtures for tests that must hold on every database engine."""

import contextlib
import importlib.util
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import PATIENCE, need, wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def find_postgres():
    """The folder of PostgreSQL's server programs, if they and psycopg are installed."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    folders = [Path(path).resolve().parent for path in found if path]
    return folders[0] if folders and importlib.util.find_spec("psycopg") else None


class Cluster:
    """A throwaway PostgreSQL server on loopback, to use with `with`."""

    def __init__(self, *, fsync=False):
        self._bin = need(find_postgres(), "PostgreSQL's server programs and psycopg")
        self._fsync = "on" if fsync else "off"
        self.port, self.password, self.process = free_port(), secrets.token_hex(12), None
        self.url = f"postgresql://hookhost:{self.password}@127.0.0.1:{self.port}/postgres"

    def __enter__(self):
        # Not under pytest's folder, which an unprivileged user cannot enter.
        self._folder = Path(tempfile.mkdtemp(prefix="hookhost-postgres-"))
        self._how = {"cwd": self._folder, "stdout": subprocess.DEVNULL}
        try:
            (self._folder / "password").write_text(self.password, encoding="utf-8")
            if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
                self._how["user"] = "nobody"
                for path in (self._folder, self._folder / "password"):
                    shutil.chown(path, "nobody")
            options = "-D data -U hookhost -A scram-sha-256 --pwfile password -E UTF8 --locale C -N"
            subprocess.run([self._bin / "initdb", *options.split()], check=True, **self._how)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        self.stop()
        shutil.rmtree(self._folder)

    def start(self, *settings, standby=False):
        import psycopg

        if standby:
            (self._folder / "data" / "standby.signal").touch()
        options = f"-D data -h 127.0.0.1 -p {self.port} -N 200 -B 32MB --fsync={self._fsync}"
        command = [self._bin / "postgres", *options.split(), "--unix_socket_directories="]
        command += [f"--{setting}" for setting in settings]
        self.process = subprocess.Popen(command, stderr=subprocess.DEVNULL, **self._how)

        def ready():
            assert self.process.poll() is None, "PostgreSQL did not start"
            with contextlib.suppress(psycopg.OperationalError):
                return self.sql("SELECT 1")

        wait_for(ready)

    def stop(self):
        """Stop with no checkpoint, as a crash would."""
        if self.process is not None:
            self.process.send_signal(signal.SIGQUIT)
            self.process.wait(PATIENCE)

    def sql(self, statement):
        import psycopg

        with psycopg.connect(self.url, autocommit=True) as connection:
            cursor = connection.execute(statement)
            return cursor.fetchall() if cursor.description else None

    def new_store(self):
        """The URL of a new, empty schema."""
        name = f"store_{secrets.token_hex(6)}"
        self.sql(f"CREATE SCHEMA {name}")
        return f"{self.url}?options=-csearch_path%3D{name}"


@contextlib.contextmanager
def pgbouncer(cluster, mode, **settings):
    """A real PgBouncer on loopback. Yields a function that routes a URL through it."""
    program = need(shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer"), "PgBouncer")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="hookhost-pgbouncer-") as name:
        folder, how = Path(name), {}
        settings |= {"listen_addr": "127.0.0.1", "listen_port": port, "unix_socket_dir": ""}
        settings |= {"pool_mode": mode, "auth_type": "scram-sha-256", "auth_file": "users"}
        lines = ["[databases]", f"* = host=127.0.0.1 port={cluster.port}", "[pgbouncer]"]
        lines += [f"{key} = {value}" for key, value in settings.items()]
        (folder / "pool.ini").write_text("\n".join(lines) + "\n", encoding="utf-8")
        (folder / "users").write_text(f'"hookhost" "{cluster.password}"\n', encoding="utf-8")
        if os.geteuid() == 0:  # PgBouncer refuses to run as root.
            how["user"] = "nobody"
            for path in (folder, *folder.iterdir()):
                shutil.chown(path, "nobody")

        def ready():
            assert process.poll() is None, "PgBouncer did not start"
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return True

        with subprocess.Popen([program, "-q", "pool.ini"], cwd=folder, **how) as process:
            try:
                wait_for(ready)
                yield lambda url: url.replace(f":{cluster.port}/", f":{port}/")
            finally:
                process.kill()


@pytest.fixture(scope="session")
def postgres():
    """One server for all the tests of this process. A test that stops it must start it again."""
    with Cluster() as cluster:
        yield cluster


@pytest.fixture(params=["sqlite", "postgres"])
def store_location(request, home):
    """A value for `[host] store` that names a new, empty store."""
    if request.param == "sqlite":
        return str(home / "hookhost.db")
    return request.getfixturevalue("postgres").new_store()
