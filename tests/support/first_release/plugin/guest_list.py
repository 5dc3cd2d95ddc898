"""A third party's plugin, written for the first release. Never adapt it to a later one."""

from dataclasses import dataclass

import click

from hookhost import Denied, hookimpl, tool
from hookhost.cli import echo, pass_host


@dataclass
class Settings:
    blocked: tuple[str, ...] = ()


class GuestList:
    requires = ("audit",)
    migrations = ("CREATE TABLE guest_list_names (name TEXT PRIMARY KEY)",)

    def __init__(self, settings: Settings, host):
        self.settings, self.host = settings, host

    @hookimpl
    def check_call(self, call):
        if call.arguments.get("name") in self.settings.blocked:
            raise Denied("That guest is not welcome.", code="guest_list")

    @hookimpl
    def register_tools(self):
        return [tool(self.sign_in)]

    async def sign_in(self, name: str) -> str:
        """Add a guest."""

        def write(transaction):
            transaction.execute("INSERT INTO guest_list_names VALUES (?)", (name,))
            return self.host.plugins["audit"].append(transaction, "guest_list.added", {})

        return await self.host.store.write(write)


@click.command()
@pass_host(only=["guest_list"])
async def guests(host):
    sql = "SELECT name FROM guest_list_names ORDER BY name"
    for (name,) in await host.store.read(lambda transaction: transaction.query(sql)):
        echo(name)
