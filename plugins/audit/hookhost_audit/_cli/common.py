"""What the commands share."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import attrs
import click

from hookhost import HookhostError, Host, Transaction, printable
from hookhost.cli import pass_host, progress

from .. import _ids, _read, _verify
from .._filters import Filters
from .._formats import Tampered
from .._plugin import Audit


def with_audit(command: Callable[..., Any], *more: str) -> Callable[..., None]:
    """Run an async command with the host and this plugin. Tampering is a failed check."""

    @functools.wraps(command)
    async def run(host: Host, **options: Any) -> int | None:
        if host.store.in_memory:
            raise HookhostError(
                "The store is in memory, so no log outlives its server. Unset HOOKHOST_DEV, or "
                "set [host] store."
            )
        try:
            if "filters" in options:
                options["filters"] = await with_whole_session(host, options["filters"])
            status: int | None = await command(host, host.plugins["audit"], **options)
        except Tampered as error:
            print(f"hookhost: TAMPERED: {printable(str(error))}", file=sys.stderr)
            return 1
        except BrokenPipeError:  # As in `hookhost log | head`.
            return 2
        return status

    return pass_host(only=["audit", *more])(run)


def with_approvals(command: Callable[..., Any]) -> Callable[..., None]:
    """As `with_audit`, for a command that also reaches the requests for approval."""
    return with_audit(command, "approval")


def unless_subcommand(command: Callable[..., None]) -> Callable[..., None]:
    """For a command that is also a group. Only its `--config` applies to a subcommand."""

    @functools.wraps(command)
    def invoke(**options: Any) -> None:
        context = click.get_current_context()
        if context.invoked_subcommand is None:
            return command(**options)
        for option in context.command.params:
            if context.get_parameter_source(str(option.name)) is click.core.ParameterSource.DEFAULT:
                continue
            if option.name != "config":
                context.fail(f"{option.opts[0]} cannot come before {context.invoked_subcommand}.")
            context.find_root().params["config"] = options["config"]

    return invoke


async def with_whole_session(host: Host, filters: Filters) -> Filters:
    """`--session` may be a short form."""
    if (given := filters.session) is None:
        return filters
    return attrs.evolve(filters, session=await host.store.read(lambda t: _ids.session(t, given)))


def check_log(transaction: Transaction, audit: Audit, **how: Any) -> _verify.Verdict:
    try:
        with progress(f"Verifying {_read.last_position(transaction) + 1:,} records") as show:
            return _verify.verify(transaction, audit._log, progress=show, **how)
    except _verify.NoLog:
        path, since = audit._host.store.path, how.get("since")
        cause = f"There is no audit log in {path or 'this store'}"
        if since and (path is None or path.exists()):
            raise Tampered(
                f"{cause}, but the saved checkpoint counts {since.size:,} records. It was emptied "
                "or replaced, or it is another store."
            ) from None
        raise _verify.NoLog(f"{cause}. Check --config and HOOKHOST_RECEIPT_DB.") from None


def no_record(audit_id: str) -> HookhostError:
    return HookhostError(f"The log has no record {audit_id[:80]!r}. `hookhost log` lists the ids.")
