"""The one path that every call takes, whichever door it came through."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Mapping
from typing import TYPE_CHECKING, Any

from ._call import ASK_TIMEOUT, Answer, Call, Caller, Outcome, Scope, Status
from ._clock import Clock, TimeUp, being_cancelled, in_thread
from ._errors import Denied, HookhostError, ToolError, describe, suggest, whole
from ._finish import after_call, filter_result, schema_problem
from ._line import Line
from ._program import ProgramRun
from ._redact import report
from ._registry import Hook, HookFailed
from ._result import ERROR_META, Result, as_result, error_result
from ._tool import Tool
from ._values import MAX_VALUES, FrozenDict, freeze, new_id, too_many

if TYPE_CHECKING:
    from ._host import Host
    from ._store import Transaction

_UNKNOWN_TOOL = FrozenDict(readOnlyHint=False)
_MAX_NAME = 256


class Stop(Exception):
    """Ends a call with an error result."""

    def __init__(
        self, status: Status, code: str, reason: str, plugin: str, retry_after: float | None = None
    ) -> None:
        self.status, self.reason = status, freeze(reason)
        self.result = error_result(code, reason, plugin, retry_after)


def _refusal(denied: Denied, plugin: str) -> Stop:
    wait = denied.retry_after if isinstance(denied.retry_after, int | float) else None
    return Stop("refused", denied.code, describe(denied), plugin, wait)


class Superseded(Exception):
    """The client has repeated this call with an answer, and that run will finish it."""


class Run:
    """One call's passage through the hooks.

    It has a task of its own, which is cancelled at most once and never while finishing, so the
    last hooks run whatever becomes of the request that started it.
    """

    def __init__(
        self,
        host: Host,
        tool: str | Tool,
        arguments: Any,
        caller: Caller,
        *,
        scope: Scope = "whole",
        call_id: str | None = None,
        stop: Stop | None = None,
        result: Result | None = None,
    ) -> None:
        self.host = host
        self.notes: dict[str, Any] = {}
        self.approval_reasons: list[str] = []
        self.programs: list[ProgramRun] = []
        self.line = Line(host, caller)
        self.ran = scope == "after"
        self.suspension: Callable[[], Awaitable[bool]] | None = None
        """Set by a door that must end the request to ask; true once another run has taken over."""
        self._started = time.perf_counter()
        self._stop, self._given = stop, result
        self._confirmed = self._cancelled = self._cancellable = False
        self._clock: Clock | None = None
        self._plugin = "host"

        self.tool: Tool | None
        if isinstance(tool, Tool):
            self.tool, provider = tool, "door"
        else:
            self.tool, provider = host._catalog.find(tool) if scope == "whole" else (None, "")
        name = self.tool.name if self.tool else freeze(whole(str(tool), _MAX_NAME))
        if scope == "whole" and self.tool is None:
            self._stop = stop or Stop("unknown_tool", "unknown_tool", self._unknown(name), "host")
        elif isinstance(tool, str) and len(tool) > _MAX_NAME:
            self._invalid(name, f"the tool's name is over {_MAX_NAME} characters")
        settings = host._settings
        self.call = Call(
            id=call_id or new_id(),
            tool=name,
            arguments=self._accept(name, arguments),
            actor=caller.actor or settings.actor,
            groups=caller.groups or (() if caller.actor else settings.groups),
            session=caller.session or host.session,
            client=freeze(whole(caller.client, _MAX_NAME)),
            provider=provider,
            annotations=self.tool._believed if self.tool else _UNKNOWN_TOOL,
            read_only=bool(self.tool and self.tool.read_only),
            sensitive=bool(self.tool and self.tool.sensitive),
            scope=scope,
            run=self,
        )
        if len(host._runs) >= settings.max_calls and self._stop is None:
            reason = f"{settings.max_calls} calls are under way ([host] max_calls). Try again soon."
            self._stop = Stop("refused", "busy", reason, "host", 1)
        # Awaiting this, and not the task, shields the task and wakes the door a turn sooner.
        self._answer: asyncio.Future[Result] = asyncio.Future()
        self.task = asyncio.create_task(self._drive())
        host._runs.add(self)

    def _unknown(self, name: str) -> str:
        if plugin := self.host._catalog.possible_provider(name):
            return f"The plugin {plugin!r} does not offer {name!r} now. Run `hookhost doctor`."
        listed = [tool.name for tool in self.host.tools.values() if tool.listed]
        return f"There is no tool {name!r}.{suggest(name, listed) or ' List the tools first.'}"

    def _invalid(self, name: str, problem: str) -> None:
        reason = f"{problem}. Correct the arguments and call {name} again."
        self._stop = self._stop or Stop("invalid_arguments", "invalid_arguments", reason, "host")

    def _accept(self, name: str, arguments: Any) -> Mapping[str, Any]:
        """Step 1. Returns what hooks see, which is clean JSON even when the call is not."""
        seen: Mapping[str, Any] = FrozenDict()
        repairs: list[str] = []
        try:
            if arguments is not None and not isinstance(arguments, (dict, Mapping)):
                raise ValueError("the arguments must be an object")
            if too_many(arguments):
                raise ValueError(f"the arguments hold more than {MAX_VALUES:,} values")
            seen = freeze(arguments or {}, repairs)
            if repairs:
                raise ValueError(f"the arguments hold {repairs[0]}")
            if self.tool is not None:
                # The tool keeps a copy that no hook ever holds.
                self._arguments = self.tool.accept(seen)
                seen = freeze(self._arguments)
        except Exception as error:  # A foreign schema can be wrong in ways that only use shows.
            self._invalid(name, str(error) if isinstance(error, ValueError) else describe(error))
        return seen

    async def wait(self) -> Result:
        """The result. Cancelling the wait cancels the call."""
        try:
            return await self._answer
        except asyncio.CancelledError:
            self.cancel()
            await asyncio.wait([self.task])
            if not self.task.cancelled():
                self.task.result()  # A fault of our own must not pass for a cancellation.
            raise

    def cancel(self) -> None:
        if self._cancellable and not self._cancelled:
            self.task.cancel()
        self._cancelled = True

    def require_approval(self, reason: str) -> None:
        if reason not in self.approval_reasons:
            self.approval_reasons.append(reason)
        if self.ran and not self._confirmed:
            raise self._unconfirmed()

    def _unconfirmed(self) -> Denied:
        return Denied(
            f"A person must approve this call ({'; '.join(self.approval_reasons)}), and none did. "
            "Whoever runs this server can turn on a plugin that asks, and require approval in "
            "check_call.",
            code="approval_required",
        )

    async def ask(
        self, message: str, schema: Mapping[str, Any] | None = None, *, timeout: float = ASK_TIMEOUT
    ) -> Answer:
        if self._clock is None:
            raise HookhostError("Only confirm_call and a running tool can ask the person.")
        answer: Answer = await self._clock.excused(self.line.ask(message, schema, timeout))
        return answer

    async def _drive(self) -> Result:
        self.host._programs.enter(self.programs)
        try:
            with Clock(self.host._settings.hook_timeout) as clock:
                result = await self._finish(clock, *await self._attempt(clock))
        except Superseded:
            result = Result()
        except BaseException:
            self._answer.cancel()
            raise
        finally:
            self.host._runs.discard(self)
            del self.call  # It points back here, which would keep its content until a collection.
        if not self._answer.done():
            self._answer.set_result(result)
        return result

    async def _finish(
        self, clock: Clock, status: Status, reason: str | None, result: Result | None
    ) -> Result:
        """Steps 6 and 7."""
        await self.line.close()
        if result is not None:
            result, withheld = await filter_result(self, clock, result)
            if withheld and status in ("ok", "allowed", "tool_error"):
                status, reason = "refused", withheld
        detail = result.meta.get(ERROR_META, {}) if result else {}
        outcome = Outcome(
            status=status,
            code=detail.get("code"),
            plugin=detail.get("plugin"),
            reason=reason,
            ran=self.ran,
            duration=time.perf_counter() - self._started,
            result=result,
            programs=tuple(self.programs),
        )
        if final := await after_call(self, clock, outcome):
            return final
        return error_result("cancelled", "The server is shutting down. Call again.", "host")

    async def _attempt(self, clock: Clock) -> tuple[Status, str | None, Result | None]:
        """Steps 2 to 5, with every way in which they can end."""
        self._cancellable = True
        try:
            if self._stop is not None:
                raise self._stop
            if self._given is None:
                await self._admit(clock)
            if self.call.scope == "before":
                return "allowed", None, Result()
            result = self._given or await self._run_tool()
            if not result.is_error:
                return "ok", None, result
            detail = {"code": result.error_code or "tool_error", "plugin": self.call.provider}
            return "tool_error", None, result.replace(meta={**result.meta, ERROR_META: detail})
        except Denied as denied:
            stop = _refusal(denied, self._plugin)
        except HookFailed as failure:
            self._cancellable = False
            await report(self.host, failure, self.call)
            reason = f"{failure} The tool did not run. Tell whoever runs this server."
            stop = Stop("refused", "hook_failed", reason, failure.hook.plugin)
        except Stop as raised:
            stop = raised
        except asyncio.CancelledError:
            self.task.uncancel()
            return "cancelled", None, None
        finally:
            self._cancellable, self._clock = False, None
            while self.task.uncancel():  # A plugin may have swallowed the cancellation.
                pass
        return stop.status, stop.reason, stop.result

    def _hook(self, hook: Hook, clock: Clock, *more: Any) -> Awaitable[Any]:
        self._halt_if_cancelled()
        self._plugin = hook.plugin
        return hook.run(clock, self.call, *more)

    def _halt_if_cancelled(self) -> None:
        if self._cancelled:
            raise asyncio.CancelledError

    async def _admit(self, clock: Clock) -> None:
        hooks = self.host._hooks
        for hook in hooks["check_call"]:
            if (value := await self._hook(hook, clock)) is not None:
                raise hook.wrong_return(value, "return None or raise Denied")
        for hook in hooks["confirm_call"]:
            await self._confirm(hook, clock.seconds)
        self._insist_on_approval()
        writes = []
        for hook in hooks["before_run"]:
            if callable(value := await self._hook(hook, clock)):
                writes.append((hook, value))
            elif value is not None:
                raise hook.wrong_return(value, "return None or a write, or raise Denied")
        self._insist_on_approval()
        if writes:
            await self._commit(writes, clock)
        self._halt_if_cancelled()

    def _insist_on_approval(self) -> None:
        if self.approval_reasons and not self._confirmed:
            self._plugin = "host"
            raise self._unconfirmed()

    async def _confirm(self, hook: Hook, seconds: float) -> None:
        try:
            # A clock of its own, which a question left open cannot hold up for later hooks.
            with Clock(seconds) as self._clock:
                value = await self._hook(hook, self._clock, self.ask)
        except (Denied, HookFailed):
            if self.suspension is None:
                raise
        finally:
            self._clock = None
        # Whatever the hook made of being interrupted, it has had no answer.
        if self.suspension is not None:
            if await self.suspension():
                raise Superseded
            raise Denied("Nobody answered the question in time.", code="approval_required")
        if value is True:
            self._confirmed = True
        elif value is not None:
            raise hook.wrong_return(value, "return True or None, or raise Denied")

    async def _commit(self, writes: list[tuple[Hook, Any]], clock: Clock) -> None:
        """One transaction, so that no charge or approval is spent on a call that is refused."""
        blamed = writes[-1][0]

        def together(transaction: Transaction) -> None:
            nonlocal blamed
            for blamed, write in writes:
                self._plugin = blamed.plugin
                if (undone := write(transaction)) is not None and asyncio.iscoroutine(undone):
                    undone.close()
                    raise HookhostError("a write must be a plain function, not async")
            self._insist_on_approval()

        self._halt_if_cancelled()
        try:
            await clock.wait(self.host.store.write(together))
        except Denied:
            raise
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            raise HookFailed(blamed, error) from error

    async def _run_tool(self) -> Result:
        tool, provider = self.tool, self.call.provider
        assert tool is not None
        self._plugin, self.ran = provider, True
        given = self._arguments, self.call
        try:
            with Clock(tool.timeout or self.host._settings.tool_timeout) as clock:
                self._clock = clock
                work = tool.handler(*given) if tool._is_async else in_thread(tool.handler, *given)
                result = as_result(await clock.wait(work))
        except Denied:
            raise
        except TimeUp:
            reason = (
                f"{tool.name} did not finish within {clock.seconds:g} s, and may have done part "
                "of its work. Check before calling it again."
            )
            raise Stop("timeout", "timeout", reason, provider) from None
        except ToolError as error:
            status: Status = "timeout" if error.code == "timeout" else "tool_error"
            raise Stop(status, error.code, str(error), provider) from None
        except BaseException as error:
            if isinstance(error, asyncio.CancelledError) and being_cancelled():
                raise
            self._cancellable = False
            await report(self.host, error, self.call)
            reason = f"{tool.name} failed: {describe(error)}"
            raise Stop("tool_error", "tool_error", reason, provider) from None
        if problem := schema_problem(tool, result):
            reason = f"{tool.name} ran, but {problem}. Tell the tool's author."
            raise Stop("tool_error", "invalid_output", reason, provider)
        return result
