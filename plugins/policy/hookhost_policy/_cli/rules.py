"""`hookhost policy show` and `hookhost policy validate`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from hookhost import HookhostError, Host, printable
from hookhost.cli import echo, echo_json, pass_host

from .._sets import NOTE, PolicySet
from .._settings import Settings
from .common import drafts, files_argument, json_option, pack_option, site_option


@click.command()
@click.argument("packs", metavar="[PACK ...]", nargs=-1)
@pass_host(without=["policy", "commands", "upstream"])
async def show(host: Host, packs: tuple[str, ...]) -> None:
    """Print some packs or, with no name, the packs and files of the site and the config."""
    sets = [PolicySet(host, Settings(packs=packs), NOTE)] if packs else drafts(host)
    for each in sets:
        if sets[0].site:
            whose = f"the site config {each.site}" if each.site else "your own config"
            echo(f"// ==== The set of {whose}, in {each.settings.mode} mode ====\n")
        for source in each.files.sources():
            echo(f"// {source.path}\n\n{source.text().strip()}\n")
        if each.settings.disable:
            echo(f"// Switched off by [policy] disable: {', '.join(each.settings.disable)}")


@click.command()
@files_argument
@pack_option
@site_option
@json_option
@pass_host(without=["policy"], tools=True)
async def validate(
    host: Host, files: Sequence[Path], packs: Sequence[str], for_site: bool, as_json: bool
) -> int:
    """Check the policies against the tools and the effects. Exits with 1 on a finding.

    Any files replace [policy] files.
    """
    sets = drafts(host, files, packs, for_site)
    found = [
        pair for each in sets for pair in _examine(host, each, bool(each.site) and not for_site)
    ]
    found.sort(key=lambda pair: (pair[1]["file"] or "", pair[1]["line"] or 0))
    findings = [entry for is_finding, entry in found if is_finding]
    notes = [entry for is_finding, entry in found if not is_finding]
    if as_json:
        echo_json({"findings": findings, "notes": notes})
    else:
        for entry in notes:
            click.echo(f"hookhost: note: {printable(_as_text(entry))}", err=True)
        for entry in findings:
            echo(_as_text(entry))
        echo(f"{len(findings) or 'No'} finding{'s' * (len(findings) != 1)}.")
    return int(bool(findings))


def _entry(message: object, file: str | None = None, line: int | None = None) -> dict[str, Any]:
    return {"file": file, "line": line, "message": str(message)}


def _as_text(entry: dict[str, Any]) -> str:
    return ("{file}, line {line}: {message}" if entry["line"] else "{message}").format(**entry)


def _examine(
    host: Host, each: PolicySet, is_for_all: bool
) -> Iterator[tuple[bool, dict[str, Any]]]:
    """Each finding (True) and note (False). Unlike a start, it goes on after the first.

    Rules that are for all of a site's users may name tools and arguments that this one lacks.
    """
    files, settings = each.files, each.settings
    from .. import _validate
    from .._parse import Fault, Statement, parse

    statements: list[Statement] = []
    loads = True
    for source in files.sources():
        try:
            statements.extend(s for s in parse(source) if s.name not in settings.disable)
        except Fault as fault:
            loads = False
            yield True, _entry(fault.cause, source.path, fault.line)
        except HookhostError as error:
            loads = False
            yield True, _entry(error, source.path)
    for statement, flaw in _validate.validate(statements, host):
        loads = loads and flaw.level != "fatal"
        entry = _entry(flaw.text, statement.source.path, statement.line_of(flaw))
        yield (
            flaw.level in ("fatal", "finding") and (flaw in statement.flaws or not is_for_all),
            entry,
        )
    can_ask = host.asks or (each.site and "approval" not in host.settings.disable)
    if not can_ask and (rule := next((s for s in statements if s.asks), None)):
        text = "No plugin can ask, so a call that needs @approval is refused. Add [approval]."
        yield False, _entry(text, rule.source.path, rule.line)
    try:
        if loads:
            policies = files.current()
            yield from ((False, _entry(text)) for text in policies.widening())
            if policies.needs_effects and "effects" in host.settings.disable:
                yield True, _entry("The policies need effects, which is in [host] disable.")
    except HookhostError as error:
        yield True, _entry(error)
